"""The efficiencies of a cut on data: from the fit, by the matrix method, and from jet topics.

Each result has the shape (2, N), by label and by pT range. The N ranges may overlap.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import approx_fprime

from jetgauge.evaluation.data_fit import (
    DERIVATIVE_STEP,
    Estimate,
    Fit,
    compute_rms,
    create_sample_exponents,
)
from jetgauge.evaluation.joint import JointOutputs
from jetgauge.evaluation.templates import Template, compute_quantile_edges

ANCHOR_BINS = 10  # The anchors of the topics are the lowest and highest tenth of the scores.
MIN_SEPARATION = 3  # of two regions, in statistical errors, below which they are not unmixed
MIN_EFFICIENCY = 1e-3  # so that a binomial width is positive
type Ranges = Sequence[tuple[float, float]]


def select_ranges(pt: np.ndarray, ranges: Ranges) -> np.ndarray:
    """The (J, N) mask of the jets in each range."""
    low, high = np.array(ranges).T
    return (pt[:, None] >= low) & (pt[:, None] < high)


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where `denominator` is not positive, as in an empty range."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_model_error(efficiencies: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """The rms of the (S, 2, N) `shifts` of the (2, N) `efficiencies`, or a floor if that is larger.

    A few samples can agree by accident for one class. So in units of the binomial width, a class's
    error is at least the rms over both classes.
    """
    clipped = efficiencies.clip(MIN_EFFICIENCY, 1 - MIN_EFFICIENCY)
    errors, widths = compute_rms(list(shifts)), np.sqrt(clipped * (1 - clipped))
    return np.fmax(errors, widths * compute_rms(list(errors / widths)))


class SimulatedData:
    """The jets of a `simulation` that has a tagger's scores, weighted to all regions of `fit`."""

    def __init__(self, fit: Fit, simulation: JointOutputs, ranges: Ranges) -> None:
        self.fit, self.simulation, self.ranges = fit, simulation, ranges
        self.templates = [Template(simulation, spectrum) for spectrum in fit.spectra]
        totals = np.array([spectrum.weight.sum() for spectrum in fit.spectra])
        self.region_fractions = totals / totals.sum()
        in_range = select_ranges(simulation.pt, ranges)
        self.masks = np.hstack([in_range & (simulation.cell % 2 == x)[:, None] for x in (0, 1)])

    def _compute_weights(self, parameters: np.ndarray | None, sample: int | None) -> np.ndarray:
        parts = zip(self.templates, self.fit.get_fractions(parameters), strict=True)
        exponents = self._get_exponents(parameters, sample)
        return self.region_fractions @ [x.compute_weights(f, exponents) for x, f in parts]

    def _get_exponents(self, parameters: np.ndarray | None, sample: int | None) -> np.ndarray:
        if sample is None:
            return self.fit.get_exponents(parameters)
        return create_sample_exponents(sample, self.simulation.sample_count)

    def compute_efficiencies(
        self, passes: np.ndarray, sample: int | None = None, parameters: np.ndarray | None = None
    ) -> np.ndarray:
        """At the fitted r or at other `parameters`, or those of one `sample` alone."""
        weight = self._compute_weights(parameters, sample)
        return _divide_or_nan((weight * passes) @ self.masks, weight @ self.masks).reshape(2, -1)

    def _compute_influence(
        self, passes: np.ndarray, sample: int | None, parameters: np.ndarray | None = None
    ) -> np.ndarray:
        """Each simulated jet's (J, 2, N) influence on the efficiencies."""
        deviations = passes[:, None] - self.compute_efficiencies(passes, sample, parameters).ravel()
        totals = self._compute_weights(parameters, sample) @ self.masks
        values = _divide_or_nan(deviations * self.masks, totals)
        exponents = self._get_exponents(parameters, sample)
        parts = zip(self.region_fractions, self.templates, self.fit.get_fractions(), strict=True)
        influence = sum(a * x.compute_influence(values, f, exponents) for a, x, f in parts)
        return np.reshape(influence, (len(passes), 2, -1))

    def estimate_sample(self, passes: np.ndarray, sample: int) -> Estimate:
        """The efficiencies of one simulated sample, with the data's spectrum."""
        error = np.linalg.norm(self._compute_influence(passes, sample), axis=0)
        return Estimate(self.compute_efficiencies(passes, sample), 0 * error, error, 0 * error)

    def compute_left_out(self, passes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's (S, 2, N) efficiencies as the others predict them, and as they are."""
        predictions, truths = [], []
        for sample, fit in enumerate(self.fit.left_out):
            jets = self.simulation.drop_sample(sample)
            others = SimulatedData(fit, jets.select_jets(jets.cell >= 0), self.ranges)
            predictions.append(others.compute_efficiencies(passes[jets.cell >= 0]))
            truths.append(self.compute_efficiencies(passes, sample))
        return np.array(predictions), np.array(truths)

    def estimate_data(self, passes: np.ndarray, nominal_sample: int) -> tuple[Estimate, Estimate]:
        """The efficiencies at the fitted r, and their ratios to those of `nominal_sample`."""
        fitted = self.fit.propagate_errors(
            lambda x: self.compute_efficiencies(passes, None, x).ravel()
        )
        value, stat_error, fit_error = (
            x.reshape(2, -1) for x in (fitted.value, fitted.stat_err, fitted.training_err)
        )
        model_error = compute_model_error(value, np.subtract(*self.compute_left_out(passes)))
        influence = self._compute_influence(passes, None)
        # The slope in r is noisy too. Near the nominal sample, a slope that happens to be 0 would
        # otherwise give a scale factor no error.
        variance = fit_error**2
        for parameters in self.fit.list_r_variations():
            variance += np.square(
                self._compute_influence(passes, None, parameters) - influence
            ).sum(0)

        def create_estimate(influence: np.ndarray) -> Estimate:
            training_error = np.sqrt(variance + np.square(influence).sum(axis=0))
            return Estimate(value.clip(0, 1), stat_error, training_error, model_error)

        # The nominal sample's jets enter both sides of the ratio.
        nominal = self.compute_efficiencies(passes, nominal_sample)
        shared = _divide_or_nan(value, nominal) * self._compute_influence(passes, nominal_sample)
        return create_estimate(influence), _divide_estimate(
            create_estimate(influence - shared), nominal
        )


def _divide_estimate(estimate: Estimate, divisor: np.ndarray) -> Estimate:
    return Estimate(*(_divide_or_nan(x, divisor) for x in vars(estimate).values()))


def divide_independent(data: Estimate, simulation: Estimate) -> Estimate:
    """The scale factors of efficiencies that were measured without those simulated jets."""
    shared_error = _divide_or_nan(data.value, simulation.value) * simulation.err
    data = replace(data, training_err=np.hypot(data.training_err, shared_error))
    return _divide_estimate(data, simulation.value)


class RegionPair:
    """The regions of `fit` with the highest and the lowest signal fraction, in that order.

    `scores` has a tagger's (J,) scores for each region of the fit, with NaN for an unscored jet.
    """

    def __init__(self, fit: Fit, scores: Sequence[np.ndarray], ranges: Ranges) -> None:
        order = np.argsort(fit.estimate_signal_fractions().value)
        self.fit, self.indices = fit, [order[-1], order[0]]
        self.scores, spectra = [scores[x] for x in self.indices], fit.spectra
        self.weights, self.bin_fractions = [], []  # (J, N) with sums of 1, and (N, B)
        for index, values in zip(self.indices, self.scores, strict=True):
            spectrum = spectra[index]
            weight = select_ranges(spectrum.pt, ranges) * spectrum.weight[:, None]
            weight[np.isnan(values)] = 0
            self.weights.append(_divide_or_nan(weight, weight.sum(axis=0)))
            pt_bin = np.searchsorted(spectrum.edges, spectrum.pt)
            self.bin_fractions.append(self.weights[-1].T @ np.eye(len(spectrum.edges) + 1)[pt_bin])

    def _get_fractions(self, parameters: np.ndarray, fit: Fit | None = None) -> np.ndarray:
        """The (2, N) signal fractions of the two regions."""
        fractions = (fit or self.fit).get_fractions(parameters)
        parts = zip(self.bin_fractions, self.indices, strict=True)
        return np.array([matrix @ fractions[index] for matrix, index in parts])

    def _estimate_from_rates(
        self,
        selections: Callable[[np.ndarray], np.ndarray],
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> Estimate:
        """Apply `function(parameters, rates)` to the (2, C, N) rates of (C, J) `selections`.

        The fit and the rates come from the same jets, so their influences are added jet by jet.
        """
        masks, parameters = [selections(x) for x in self.scores], self.fit.parameters
        rates = np.array([mask @ x for mask, x in zip(masks, self.weights, strict=True)])
        value = function(parameters, rates)
        by_parameter = self.fit.compute_gradient(lambda x: function(x, rates).ravel())
        influences = [x @ by_parameter.T for x in self.fit.data_influence]
        # A range's result depends on its own rates only, so all ranges are varied at once.
        by_rate = approx_fprime(
            np.zeros(rates[..., 0].size),
            lambda x: function(parameters, rates + x.reshape(2, -1, 1)).ravel(),
            DERIVATIVE_STEP,
        ).reshape(-1, rates.shape[-1], *rates.shape[:2])
        for side, index in enumerate(self.indices):
            deviations = masks[side][:, :, None] - rates[side][:, None]  # (C, J, N)
            terms = np.einsum(
                "cjn,jn,lnc->jln", deviations, self.weights[side], by_rate[:, :, side]
            )
            influences[index] += terms.reshape(len(terms), -1)
        stat_variance = sum(np.square(x).sum(axis=0) for x in influences)
        training_variance = ((by_parameter @ self.fit.training_covariance) * by_parameter).sum(1)
        errors = (np.sqrt(x).reshape(value.shape) for x in (stat_variance, training_variance))
        return Estimate(value, *errors)

    def _select_separated(
        self, estimate: Estimate, separation: Estimate, model_err: np.ndarray
    ) -> Estimate:
        is_separated = separation.value > MIN_SEPARATION * separation.err
        estimate = replace(estimate, value=estimate.value.clip(0, 1), model_err=model_err)
        return estimate.select_where(is_separated)

    def apply_matrix_method(self, threshold: float) -> Estimate:
        """Unmix the regions' pass rates with the fitted fractions (arXiv:2308.00716)."""

        def select_passing(scores: np.ndarray) -> np.ndarray:
            return (scores >= threshold)[None]

        def estimate_shifted(shift: np.ndarray | float) -> Estimate:
            return self._estimate_from_rates(
                select_passing,
                lambda x, rates: _unmix_rates(self._get_fractions(x) + shift, rates[:, 0]),
            )

        estimate, fractions = estimate_shifted(0), self._get_fractions(self.fit.parameters)
        shifts = [
            estimate_shifted(self._get_fractions(fit.parameters, fit) - fractions).value
            - estimate.value
            for fit in self.fit.left_out
        ]
        separation = self.fit.propagate_errors(lambda x: np.subtract(*self._get_fractions(x)))
        return self._select_separated(estimate, separation, compute_rms(shifts))

    def apply_topics(
        self, threshold: float, simulated: SimulatedData, simulated_scores: np.ndarray
    ) -> Estimate:
        """Take the fractions from anchors that are assumed to be pure (arXiv:1802.00008).

        The model error is the method's bias on the fitted simulation, whose anchors are not pure.
        """
        scores = np.concatenate(self.scores)
        scores = scores[~np.isnan(scores)]
        edges = compute_quantile_edges(scores, np.ones(len(scores)), ANCHOR_BINS)
        low, high = edges[[0, -1]] if len(edges) else (np.nan, np.nan)

        def select_cuts(values: np.ndarray) -> np.ndarray:
            return np.array([values >= threshold, values <= low, values > high])

        estimate = self._estimate_from_rates(select_cuts, lambda _, rates: _unmix_topics(rates))
        # The difference of the regions in both anchors.
        separation = self._estimate_from_rates(
            select_cuts, lambda _, x: np.diff(x[0, 1:] - x[1, 1:], axis=0)
        )
        classes = np.array(
            [simulated.compute_efficiencies(x) for x in select_cuts(simulated_scores)]
        )
        fractions = self._get_fractions(self.fit.parameters)[:, None]
        rates = (1 - fractions) * classes[:, 0] + fractions * classes[:, 1]
        return self._select_separated(
            estimate, separation, np.abs(_unmix_topics(rates) - classes[0])
        )


def _unmix_rates(fractions: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The (2, N) rates by label, from the (2, N) signal `fractions` and `rates` of two regions."""
    slope = _divide_or_nan(rates[0] - rates[1], fractions[0] - fractions[1])
    return rates[0] + slope * np.array([-fractions[0], 1 - fractions[0]])


def _unmix_topics(rates: np.ndarray) -> np.ndarray:
    """`rates` is (2, 3, N): each region's rate in the cut, background anchor and signal anchor."""
    background_ratio = _divide_or_nan(rates[0, 1], rates[1, 1])
    signal_ratio = _divide_or_nan(rates[1, 2], rates[0, 2])
    enriched = _divide_or_nan(1 - background_ratio, 1 - signal_ratio * background_ratio)
    return _unmix_rates(np.array([enriched, signal_ratio * enriched]), rates[:, 0])
