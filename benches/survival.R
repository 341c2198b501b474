# Fits one peer's survival forest, for survival.py. A tree_count of 0 selects the default settings.

suppressMessages(library(library_name, character.only = TRUE))
time <- time[, 1]
event <- event[, 1]
select_times <- function(curves, curve_times) {
  cbind(1, curves)[, findInterval(times[, 1], curve_times) + 1]
}

if (exists("treatment")) {
  fit <- time_call(function() {
    causal_survival_forest(X, time, treatment[, 1], event, horizon = horizon,
                           target = if (target == "restricted_mean") "RMST" else "survival.probability",
                           num.trees = tree_count, num.threads = thread_count, seed = 1)
  }, time_budget)
  write_results(fit = fit$seconds, effect = predict(fit$result, X_test)$predictions)
} else if (library_name == "ranger") {
  forest <- ranger(x = X, y = survival::Surv(time, event), num.threads = thread_count,
                   oob.error = FALSE, verbose = FALSE, seed = 1)
  prediction <- predict(forest, X_test, num.threads = thread_count)
  write_results(risk = rowSums(prediction$chf),
                survival = select_times(prediction$survival, prediction$unique.death.times))
} else if (tree_count == 0) {
  forest <- survival_forest(X, time, event, compute.oob.predictions = FALSE,
                            num.threads = thread_count, seed = 1)
  prediction <- predict(forest, X_test, num.threads = thread_count)
  write_results(risk = rowSums(1 - prediction$predictions),
                survival = select_times(prediction$predictions, prediction$failure.times))
} else {
  # Each child needs events equal to a fraction alpha of the node's rows, which the default of 0.05
  # makes impossible at low event rates. This value resembles weald's min_balance of 0.05.
  fit <- time_call(function() {
    survival_forest(X, time, event, num.trees = tree_count, mtry = max_features, honesty = FALSE,
                    alpha = 0.05 * mean(event),
                    sample.fraction = 0.632, min.node.size = 15, fast.logrank = TRUE,
                    compute.oob.predictions = FALSE, num.threads = thread_count, seed = 1)
  }, time_budget)
  prediction <- time_call(function() predict(fit$result, X_test, num.threads = thread_count),
                          time_budget)
  write_results(fit = fit$seconds, predict = prediction$seconds,
                leaves = mean(sapply(fit$result[["_leaf_samples"]], function(tree) sum(lengths(tree) > 0))))
}
