library(ranger)
grid <- expand.grid(mtry = c(20, 25, 30, 35), min_split = c(4, 7, 10), fraction = c(0.632, 0.8),
                    rule = c("variance", "extratrees"), stringsAsFactors = FALSE)
timing <- time_call(function() {
  for (i in seq_len(nrow(grid))) {
    ranger(x = X, y = y[, 1], num.trees = tree_count, mtry = grid$mtry[i],
           min.node.size = grid$min_split[i] - 1, sample.fraction = grid$fraction[i],
           splitrule = grid$rule[i], num.threads = 2, seed = 1)
  }
})
write_results(seconds = timing$seconds)
