library(ranger)
target <- if (is_classification) factor(y[, 1]) else y[, 1]
fit <- time_call(function() {
  ranger(x = X, y = target, probability = as.logical(is_classification), oob.error = FALSE,
         verbose = FALSE, seed = 1)
}, 0.1)
predictions <- predict(fit$result, X_test)$predictions
write_results(fit = fit$seconds,
              predictions = if (is_classification) predictions[, levels(target)] else predictions)
