"""Checks the models that skl2onnx writes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from kit.onnx_models import assert_same, imported, oracle
from sklearn import compose, ensemble, impute, linear_model, neighbors, neural_network, preprocessing, svm, tree
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import intarsia
from intarsia.dialects import evaluator

skl2onnx = pytest.importorskip("skl2onnx", reason="needs `pip install skl2onnx`")
pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((200, 5)).astype(np.float32)
X[:, 4] = RNG.integers(0, 3, 200)
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * RNG.standard_normal(200)
TARGETS = {
    "two": np.where(SCORE > 0, 7, 4),
    "three": np.digitize(SCORE, [-0.5, 0.5]) + 1,
    "names": np.array(["cat", "dog", "émeu"])[np.digitize(SCORE, [-0.5, 0.5])],
}


def exported(estimator, y, x=X):
    return skl2onnx.to_onnx(estimator.fit(x[:150], y[:150]), x[:1])


def as_tensor(result):
    """Writes ONNX Runtime's dictionaries and strings as Intarsia gives them."""
    if isinstance(result, list):
        return np.array([[row[key] for key in sorted(row)] for row in result], np.float32)
    return np.searchsorted(np.unique(TARGETS["names"]), result.astype(str)) if result.dtype == object else result


def check(model, x=X):
    feed = {"X": x[150:]}
    got = evaluator.evaluate(imported(model, shapes={"X": x[150:].shape}), feed)
    assert_same(got, {name: as_tensor(result) for name, result in oracle(model, feed).items()})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(loss="log_loss", random_state=0),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", probability=True, random_state=0),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
        ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
        neural_network.MLPClassifier([6], max_iter=5, random_state=0),
        neighbors.KNeighborsClassifier(3),
        GaussianNB(),
        OneVsRestClassifier(linear_model.LogisticRegression()),
    ],
    ids=str,
)
def test_classifiers(estimator, target):
    check(exported(estimator, TARGETS[target]))


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(preprocessing.StandardScaler(), preprocessing.Normalizer(), PCA(3), linear_model.Ridge()),
        make_pipeline(preprocessing.MinMaxScaler(), preprocessing.Binarizer(threshold=0.5), svm.LinearSVR()),
        make_pipeline(preprocessing.RobustScaler(), preprocessing.PolynomialFeatures(), linear_model.Lasso(0.01)),
        compose.make_column_transformer((preprocessing.OneHotEncoder(), [4]), (preprocessing.MaxAbsScaler(), [0, 2])),
        compose.make_column_transformer((preprocessing.OrdinalEncoder(), [4]), remainder="passthrough"),
        ensemble.ExtraTreesRegressor(4, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=4, random_state=0),
        neural_network.MLPRegressor(hidden_layer_sizes=[4], activation="tanh", max_iter=5, random_state=0),
        svm.SVR(kernel="sigmoid"),
        svm.OneClassSVM(),
        KMeans(3, random_state=0),
    ],
    ids=lambda estimator: " ".join(str(estimator).split())[:60],
)
def test_regressors_and_transformers(estimator):
    check(exported(estimator, SCORE))


def test_missing_values():
    holes = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X).astype(np.float32)
    check(exported(make_pipeline(impute.SimpleImputer(), linear_model.Ridge()), SCORE, holes), holes)


def ml_model(graph, opset):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": {opset}]> g {graph}')


EDGES = np.array([[np.nan], [-np.inf], [0.4999999], [0.5], [0.5000001], [2], [3], [np.inf]], np.float32)


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
@pytest.mark.parametrize("missing", [0, 1])
def test_each_comparison_at_its_threshold(mode, missing):
    model = ml_model(
        f"""(float[8,1] X) => (float[] y) {{ y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
        nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_values=[0.5,0.0,0.0],
        nodes_modes=["BRANCH_{mode}","LEAF","LEAF"], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
        nodes_missing_value_tracks_true=[{missing},0,0], target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0],
        target_weights=[-3.0,5.0], base_values=[1.0]>(X) }}""",
        3,
    )
    assert_same(evaluator.evaluate(imported(model), {"X": EDGES}), oracle(model, {"X": EDGES}))


def test_tree_ensemble_with_sets():
    model = ml_model(
        """(float[8,1] X) => (float[] y) { y = ai.onnx.ml.TreeEnsemble<n_targets=2, tree_roots=[0],
        nodes_featureids=[0,0], nodes_modes=uint8[2]{1,6}, nodes_splits=float[2]{0.5,0}, nodes_truenodeids=[0,1],
        nodes_trueleafs=[1,1], nodes_falsenodeids=[1,2], nodes_falseleafs=[0,1], leaf_targetids=[0,1,0],
        leaf_weights=float[3]{1,2,3}, membership_values=float[4]{0.5,7,3,nan}>(X) }""",
        5,
    )
    assert_same(evaluator.evaluate(imported(model), {"X": EDGES}), oracle(model, {"X": EDGES}))


def test_a_compiled_forest_takes_any_batch_and_names_its_classes(caplog):
    forest = ensemble.RandomForestClassifier(7, min_samples_leaf=2, random_state=0)
    model = exported(forest, TARGETS["names"])
    session = intarsia.load(bytes(intarsia.compile(model, shapes={"X": ("n", 5)}, dims={"n": range(1, 65)})))
    assert caplog.text.count("['cat', 'dog', 'émeu']") == 2
    for rows in (X[150:151], X[150:]):
        got = session.run({"X": rows})
        np.testing.assert_array_equal(forest.classes_[got["output_label"]], forest.predict(rows))
        np.testing.assert_allclose(got["output_probability"], forest.predict_proba(rows), atol=1e-6)
