"""R² and RMSE against the number of features, as in the paper's figure 5."""

from pathlib import Path

from matplotlib.figure import Figure

from isowatch.simulate.pgt_paper import DEFAULT, SCOPES, Study


def save_study(path: Path, study: Study) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    grid = figure.subplots(2, len(SCOPES), sharex=True, sharey="row")
    scores = study.scores.reset_index()
    for (top, bottom), scope in zip(grid.T, SCOPES, strict=True):
        for axes, column in ((top, "r2"), (bottom, "rmse_mm")):
            for model, rows in scores[scores["scope"] == scope].groupby("model"):
                if model == DEFAULT:
                    axes.axhline(rows[column].iloc[0], color="black", label=model)
                else:
                    axes.plot(rows["features"], rows[column], "o-", markersize=4, label=model)
        bottom.axhline(study.bound_mm[scope], color="grey", linestyle=":", label="Cramér-Rao bound")
        top.set_title(scope)
        bottom.set(xlabel="features", xticks=[1, 4, 10, 15, 20])
    grid[0, 0].set_ylabel("R²")
    grid[1, 0].set_ylabel("RMSE in mm")
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle("Validation spots of the simulated static experiment, 5,000 events each")
    figure.savefig(path, format="png")
