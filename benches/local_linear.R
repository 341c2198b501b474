library(grf)
fit <- time_call(function() {
  ll_regression_forest(X, y[, 1], num.threads = thread_count, seed = 1)
}, max_runs = 1)
# By default, this corrects along every column and chooses the ridge penalty out of bag.
prediction <- time_call(function() {
  predict(fit$result, X_test, num.threads = thread_count)
}, max_runs = 1)
write_results(seconds = fit$seconds + prediction$seconds, estimate = prediction$result$predictions)
