library(grf)
get_increase_mb <- track_peak_memory()
fit <- time_call(function() {
  if (forest_type == "quantile") {
    quantile_forest(X, y[, 1], num.trees = tree_count, mtry = max_features,
                    honesty = FALSE, sample.fraction = 0.632, num.threads = thread_count,
                    seed = seed)
  } else if (forest_type == "instrumental") {
    instrumental_forest(X, y[, 1], treatment[, 1], instrument[, 1], num.trees = tree_count,
                        num.threads = thread_count, seed = seed)
  } else {
    causal_forest(X, y[, 1], treatment[, 1], num.trees = tree_count, num.threads = thread_count,
                  seed = seed)
  }
}, time_budget)
memory <- get_increase_mb()
prediction <- time_call(function() {
  predict(fit$result, X_test, estimate.variance = forest_type != "quantile",
          num.threads = thread_count)
}, time_budget)
# grf stores the training data in the model. Exclude it from the model size.
fit$result[c("X.orig", "Y.orig", "W.orig", "Z.orig")] <- NULL
write_results(fit = fit$seconds, predict = prediction$seconds, memory = memory,
              size = length(serialize(fit$result, NULL)) / 1e6,
              estimate = prediction$result$predictions,
              std_error = sqrt(as.double(prediction$result$variance.estimates)))
