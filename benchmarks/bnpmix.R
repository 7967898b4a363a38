# Runs BNPmix for the Python benchmarks. Arguments: task, method, seed, files. Prints the seconds, then the results.
suppressMessages(library(BNPmix))
arguments <- commandArgs(trailingOnly = TRUE)
tables <- lapply(arguments[-(1:3)], function(path) drop(as.matrix(read.table(path))))

run <- function(settings, ...) {
  set.seed(as.integer(arguments[3]))
  PYdensity(tables[[1]], mcmc = c(settings, list(method = arguments[2], print_message = FALSE)), ...)
}
partitions_only <- list(out_type = "CLUST")  # its fastest form

if (arguments[1] == "counts") {
  prior <- list(strength = 1, m0 = 20, k0 = 0.01, a0 = 2, b0 = 1)
  settings <- list(niter = 21000, nburn = 1000, hyper = FALSE)
  seconds <- system.time(fit <- run(settings, prior = prior, output = partitions_only))[["elapsed"]]
  cat(seconds, apply(fit$clust, 1, function(labels) length(unique(labels))))
} else {
  settings <- list(niter = 1000, nburn = 500)
  seconds <- system.time(run(settings, output = partitions_only))[["elapsed"]]
  cat(seconds, mean(log(run(settings, output = list(out_type = "MEAN", grid = tables[[2]]))$density)))
}
