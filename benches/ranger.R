library(ranger)
target <- if (is_classification) factor(y[, 1]) else y[, 1]
get_increase_mb <- track_peak_memory()
fit <- time_call(function() {
  ranger(x = X, y = target, num.trees = tree_count, mtry = max_features, min.node.size = 1,
         num.threads = thread_count, oob.error = FALSE, verbose = FALSE, seed = 1)
})
memory <- get_increase_mb()
prediction <- time_call(function() {
  predict(fit$result, X_test, num.threads = thread_count)$predictions
}, 0.2)
write_results(fit = fit$seconds, predict = prediction$seconds, memory = memory,
              predictions = as.double(as.character(prediction$result)))
