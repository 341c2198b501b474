"""Random forests, extra-trees and quantile forests."""
