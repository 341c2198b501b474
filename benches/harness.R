# The R side of harness.run_r_script. Each NAME.in file holds a matrix's two dimensions and then its
# values in column-major order, and is loaded as the variable NAME. `write_results` writes NAME.out.

for (file in list.files(pattern = "\\.in$")) {
  numbers <- readBin(file, "double", file.size(file) / 8)
  assign(sub("\\.in$", "", file), matrix(numbers[-(1:2)], numbers[1], numbers[2],
                                         dimnames = list(NULL, paste0("x", 1:numbers[2]))))
}
rm(numbers)

write_results <- function(...) {
  results <- list(...)
  for (name in names(results)) writeBin(as.double(results[[name]]), paste0(name, ".out"))
}

time_call <- function(call, time_budget = 0.5, max_runs = 5) {
  times <- c()
  while (sum(times) < time_budget && length(times) < max_runs) {
    result <- NULL
    invisible(gc())
    start <- Sys.time()
    result <- call()
    times <- c(times, as.double(Sys.time() - start, units = "secs"))
  }
  list(seconds = min(times), result = result)
}

read_memory_mb <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.double(gsub("[^0-9]", "", line)) * 1024e-6
}

# Returns a function that gives the increase in peak resident memory since this call, in MB.
track_peak_memory <- function() {
  invisible(gc())
  cat("5", file = "/proc/self/clear_refs")
  initial_mb <- read_memory_mb("VmRSS")
  function() read_memory_mb("VmHWM") - initial_mb
}
