"""mgcv's band for s(x, k = 20) by REML, made simultaneous by simulation. It needs Rscript."""

import functools
import subprocess

import numpy as np

# One R process answers all requests. Each is three lines: the family, x and y.
SERVER = """
suppressMessages(library(mgcv)); set.seed(1); input <- file("stdin", "r")
while (length(lines <- readLines(input, 3))) {
  x <- scan(text = lines[2], quiet = TRUE); y <- scan(text = lines[3], quiet = TRUE)
  fit <- gam(y ~ s(x, k = min(20, length(unique(x)))), method = "REML", family = lines[1])
  root <- model.matrix(fit) %*% mroot(vcov(fit)); se <- sqrt(rowSums(root^2))
  scores <- abs(matrix(rnorm(1000 * ncol(root)), 1000) %*% t(root / se))
  half <- se * quantile(scores[cbind(1:1000, max.col(scores, "first"))], 0.95)
  cat(fit$family$linkinv(fit$linear.predictors + c(-half, half)), fill = 1e9); flush(stdout())
}
"""


@functools.cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(["Rscript", "-e", SERVER.strip()], **pipes)


def mgcv(x, y, family="gaussian"):
    """The lower and the upper edge at level 0.95."""
    x, y = (" ".join(map(str, np.asarray(values, float))) for values in (x, y))
    print(family, x, y, sep="\n", file=_server().stdin, flush=True)
    return np.array(_server().stdout.readline().split(), float).reshape(2, -1)
