# Arguments: the loss ("vi" or "binder"), and a file with a row of labels for each draw.
# Prints the seconds that salso took with its defaults, then its partition.
arguments <- commandArgs(trailingOnly = TRUE)
draws <- as.matrix(read.table(arguments[2]))
loss <- if (arguments[1] == "vi") salso::VI() else salso::binder()
set.seed(0)
seconds <- system.time(partition <- suppressWarnings(salso::salso(draws, loss = loss)))[["elapsed"]]
cat(seconds, partition)
