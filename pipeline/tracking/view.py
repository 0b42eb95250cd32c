"""The view of an experiment that `ui` links to. MLflow's own shows no setting and no result."""

import json

_KEY = "rnnstudy"
_COLUMNS = {
    "metrics": ["mean_valid_nll", "mean_test_nll", "best_valid_nll", "test_nll"],
    "params": ["clip", "clip_threshold", "flow_weight", "learning_rate"],
    "tags": ["outcome"],
}
_CURVES = ["valid_nll", "train_nll", "grad_norm", "clipped_fraction"]
_CHART = {
    "type": "LINE",
    "metricSectionId": "curves",
    "xAxisKey": "metric",
    "selectedXAxisMetricKey": "seconds",
    "useGlobalXaxisKey": False,
    "runsCountToCompare": 10,
    "lineSmoothness": 0,
    "scaleType": "linear",
    "xAxisScaleType": "linear",
    "range": {},
}
_STATE = {
    "selectedColumns": [f"{kind}.`{key}`" for kind, keys in _COLUMNS.items() for key in keys],
    "orderByKey": "metrics.`mean_valid_nll`",
    "orderByAsc": True,
    "compareRunCharts": [_CHART | {"uuid": key, "metricKey": key} for key in _CURVES],
    "compareRunSections": [{"uuid": "curves", "name": "Curves", "display": True, "columns": 2}],
    "runsHiddenMode": "FIRST_20_RUNS",
}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    f"mlflow.sharedViewState.{_KEY}": json.dumps(_STATE),
}


def link(address: str, experiment: str) -> str:
    """Without `workflowType`, MLflow opens a page about language models, with no runs on it."""
    query = f"workflowType=machine_learning&viewStateShareKey={_KEY}"
    return f"{address}/#/experiments/{experiment}/runs?{query}"
