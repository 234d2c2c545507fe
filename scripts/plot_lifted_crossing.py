"""Plot docs/lifted_crossing.png from a phantom."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from retina_core.lifting import CakeWavelets, lift

y, x = np.mgrid[-40:41, -40:41]
lines = np.maximum(np.exp(-((y - 0.6 * x - 0.005 * x**2) ** 2) / 6), np.exp(-((x + 0.5 * y) ** 2) / 4))
score = lift(lines, CakeWavelets(orientations=36))
degrees = np.degrees(score.angles)

figure = plt.figure(figsize=(10, 3.4), layout="constrained")
image_axes = figure.add_subplot(131, title="Two vessels cross", xlabel="x", ylabel="y")
image_axes.imshow(-lines, cmap="gray", extent=(-40, 40, 40, -40))

score_axes = figure.add_subplot(132, projection="3d", title="Lifted, they pass at different heights")
layer, row, column = np.nonzero((score.values > 0.55 * score.values.max()) & (np.hypot(x, y) < 34))
score_axes.scatter(x[row, column], y[row, column], degrees[layer], c=degrees[layer], cmap="coolwarm", s=6)
score_axes.set(xlabel="x", ylabel="y", zlabel="θ (degrees)", ylim=(40, -40), xlim=(-40, 40), zlim=(0, 180))
score_axes.view_init(elev=20, azim=-65)

profile_axes = figure.add_subplot(133, title="The score at the crossing", xlabel="θ (degrees)", ylabel="U")
profile_axes.plot(degrees, score.values[:, 40, 40], color="black")
figure.get_layout_engine().set(wspace=0.12)
figure.savefig(Path(__file__).parents[1] / "docs" / "lifted_crossing.png", dpi=90)
