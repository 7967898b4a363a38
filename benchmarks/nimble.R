# Runs NIMBLE's default samplers on the trials. Arguments: model, seed, iterations, file.
# Prints the seconds up to the first iteration, those of the iterations, then the effect's draws and the count's.
suppressMessages(library(nimble))
nimbleOptions(verbose = FALSE, MCMCprogressBar = FALSE)
arguments <- commandArgs(trailingOnly = TRUE)
arms <- read.table(arguments[4], col.names = c("study", "treated", "trials", "events"))
studies <- max(arms$study) + 1
is_mixture <- arguments[1] == "mixture"

code <- nimbleCode({
  if (is_mixture) {
    concentration ~ dgamma(1, 1)
    label[1:studies] ~ dCRP(concentration, size = studies)
  } else {
    label[1:studies] ~ dCRP(1, size = studies)
  }
  for (k in 1:studies) {
    centre[k] ~ dnorm(-5, sd = 2)
    if (is_mixture) {
      variance[k] ~ dinvgamma(2, 1)
      baseline[k] ~ dnorm(centre[label[k]], var = variance[label[k]])
    } else {
      baseline[k] <- centre[label[k]]
    }
  }
  effect ~ dnorm(0, sd = 2)
  for (i in 1:num_arms) {
    events[i] ~ dbin(expit(baseline[study[i]] + effect * treated[i]), trials[i])
  }
})

set.seed(as.integer(arguments[2]))
constants <- list(studies = studies, num_arms = nrow(arms), study = arms$study + 1, treated = arms$treated, trials = arms$trials)
inits <- list(label = sample(3, studies, TRUE), centre = rnorm(studies, -5), effect = 0)
if (is_mixture) inits <- c(inits, list(concentration = 1, variance = rep(1, studies), baseline = rnorm(studies, -5)))
invisible(capture.output({
  model <- nimbleModel(code, constants, list(events = arms$events), inits)
  compiled <- compileNimble(model, buildMCMC(model, monitors = c("effect", "label")))
}))
ready <- proc.time()[["elapsed"]]
draws <- runMCMC(compiled[[2]], niter = as.integer(arguments[3]), nburnin = 1000)
labels <- draws[, colnames(draws) != "effect"]
cat(ready, proc.time()[["elapsed"]] - ready, draws[, "effect"], apply(labels, 1, function(own) length(unique(own))))
