# Runs infinitefactor for factors.py. Arguments: task, factors, sweeps, file. Prints the seconds, then any results.
suppressMessages(library(infinitefactor))
arguments <- commandArgs(trailingOnly = TRUE)
x <- as.matrix(read.table(arguments[4]))
sweeps <- as.integer(arguments[3])
keeps <- arguments[1] == "covariances"

set.seed(1)
seconds <- system.time(fit <- linearMGSP(
  x, sweeps, burn = if (keeps) 500 else sweeps - 1, kinit = as.integer(arguments[2]), adapt = FALSE, verbose = FALSE,
  output = if (keeps) "covSamples" else "numFactors"
))[["elapsed"]]
cat(seconds, if (keeps) fit$omegaSamps)
