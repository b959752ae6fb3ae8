"""Draw the README's picture: `python docs/images/make_fit.py`. The data is simulated."""

from pathlib import Path

from matplotlib.figure import Figure

import thetahat as th

data = {"minutes": th.Gamma(shape=3, scale=2).sample(200, seed=4)}
fit = th.fit("minutes", "gamma", data=data, solver="gradient", start={"shape": 1.5, "scale": 1.5})

figure = Figure(figsize=(10.5, 3.1), layout="constrained")
for ax, kind in zip(figure.subplots(1, 3), ("density", "qq", "contour"), strict=True):
    fit.plot(kind, ax=ax)
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).with_name("fit.png"), dpi=100, metadata={"Software": None})
