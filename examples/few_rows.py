"""Classes with a confidence, and quantities with an error bar, from a few rows of a table."""

from sklearn.datasets import load_diabetes, load_wine
from sklearn.model_selection import train_test_split

from fastvrf.estimators import FewShotClassifier, FewShotRegressor

wine = load_wine()
names = wine.target_names[wine.target]
x, new, y, truth = train_test_split(wine.data, names, train_size=15, stratify=names, random_state=0)
classifier = FewShotClassifier().fit(x, y)
print(f"15 wines, {classifier.scaling_} columns: accuracy {classifier.score(new, truth):.3f}")
for name, chances in zip(classifier.predict(new[:3]), classifier.predict_proba(new), strict=False):
    print(f"  {name}, with probability {chances.max():.2f}")

x, new, y, truth = train_test_split(*load_diabetes(return_X_y=True), train_size=40, random_state=0)
mean, std = FewShotRegressor().fit(x, y).predict(new, return_std=True)
print(f"40 patients: the 95% band covers {(abs(mean - truth) < 1.96 * std).mean():.3f}")
print(f"  the first: {mean[0]:.0f} ± {std[0]:.0f}, and truly {truth[0]:.0f}")
