"""Matplotlib figures. Each function takes `ax=`, returns the figure and never shows it."""

from thetahat.display.plots.comparison import plot_groups, plot_ranking, plot_study
from thetahat.display.plots.kinds import plot_fit
from thetahat.display.plots.likelihood import plot_profile
from thetahat.display.plots.multivariate import plot_classes
from thetahat.display.plots.posterior import plot_posterior

__all__ = ["plot_classes", "plot_fit", "plot_groups", "plot_posterior", "plot_profile", "plot_ranking", "plot_study"]
