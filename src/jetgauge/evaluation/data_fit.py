"""The fit of signal fractions, and of an r for each class, to regions of unlabelled jets.

It fits the means of a few functions of the joint network's outputs, which simulated jets predict
(`evaluation.templates`). So the network decides the precision of the fit, and its calibration does
not matter. All is conditional on pT: the spectrum of the data is taken as it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime, least_squares
from scipy.special import chdtrc, expit, logit, logsumexp

from jetgauge.evaluation.joint import (
    MAX_LOG_WEIGHT,
    SIDES,
    JointOutputs,
    complete_exponents,
)
from jetgauge.evaluation.templates import (
    Spectrum,
    Template,
    compute_quantile_edges,
    create_group_means,
)
from jetgauge.evaluation.weights import compute_effective_size
from jetgauge.io.errors import JetgaugeError, add_error_context
from jetgauge.settings import MAX_REGIONS

MIN_P_VALUE = 0.01  # below which a fit fails its goodness test
MIN_REGION_JETS = 100
MAX_PT_BINS, JETS_PER_PT_BIN = 8, 500  # of the region, and of each simulated cell
MAX_HISTOGRAM_BINS, JETS_PER_HISTOGRAM_BIN = 32, 40  # likewise
BOUNDS = (-0.5, 1.5)  # of each parameter, so that an estimate at 0 or 1 can fluctuate either way
PRIOR_WIDTH = 2.0  # It only keeps the error of an unconstrained parameter finite.
MIN_CLASS_FRACTION = 0.01  # so that each class has a spectrum, whatever the fitted fractions
DERIVATIVE_STEP = 1e-5


@dataclass(frozen=True)
class Estimate:
    """Values with their errors, all of one shape."""

    value: np.ndarray
    stat_err: np.ndarray  # from the data
    training_err: np.ndarray  # from the simulated jets, and from the networks trained on them
    model_err: np.ndarray | None = None  # from data that the simulation does not describe

    @property
    def err(self) -> np.ndarray:
        return np.hypot(self.stat_err, self.training_err)

    @property
    def total_err(self) -> np.ndarray:
        return np.hypot(self.err, 0 if self.model_err is None else self.model_err)

    def select_where(self, mask: np.ndarray) -> "Estimate":
        """NaN outside `mask`."""
        fields = {name: x for name, x in vars(self).items() if x is not None}
        return Estimate(**{name: np.where(mask, x, np.nan) for name, x in fields.items()})

    def get_columns(self, name: str, index: Any = ...) -> dict[str, Any]:
        """The entries at `index`, as `name`, `name`_err and so on."""
        suffixes = ["err", "stat_err", "training_err"]
        suffixes += ["model_err", "total_err"] * (self.model_err is not None)
        return {name: self.value[index]} | {
            f"{name}_{x}": getattr(self, x)[index] for x in suffixes
        }


@dataclass(frozen=True)
class Fit:
    """The P `parameters` are each region's signal fraction in each pT bin, then r by label."""

    spectra: list[Spectrum]
    parameters: np.ndarray
    data_influence: list[np.ndarray]  # of each region's jets on the parameters: (J, P)
    stat_covariance: np.ndarray
    training_covariance: np.ndarray
    chi2: float
    degrees_of_freedom: int
    # For each sample, the fit of the others to pseudo-data from it, with this fit's fractions.
    left_out: tuple["Fit", ...] = ()

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.degrees_of_freedom, self.chi2))

    def get_fractions(self, parameters: np.ndarray | None = None) -> list[np.ndarray]:
        """Each region's (B,) signal fractions, kept away from 0 and 1."""
        fractions = _unpack_parameters(
            self.parameters if parameters is None else parameters, self.spectra
        )[0]
        return [x.clip(MIN_CLASS_FRACTION, 1 - MIN_CLASS_FRACTION) for x in fractions]

    def get_exponents(self, parameters: np.ndarray | None = None) -> np.ndarray:
        """(2, S), with a row for each label."""
        return _unpack_parameters(
            self.parameters if parameters is None else parameters, self.spectra
        )[1]

    def list_r_variations(self) -> list[np.ndarray]:
        """The parameters, with each independent combination of r shifted by its error."""
        count = self.get_exponents()[:, 1:].size
        covariance = (self.stat_covariance + self.training_covariance)[-count:, -count:]
        shifts = np.pad(
            np.linalg.cholesky(covariance).T, [(0, 0), (len(self.parameters) - count, 0)]
        )
        return list(self.parameters + shifts)

    def compute_gradient(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The (D, P) derivatives of a `function` from the parameters to (D,) values."""
        gradient = approx_fprime(self.parameters, function, DERIVATIVE_STEP)
        return gradient.reshape(-1, len(self.parameters))

    def propagate_errors(self, function: Callable[[np.ndarray], np.ndarray]) -> Estimate:
        gradient = self.compute_gradient(function)
        covariances = (self.stat_covariance, self.training_covariance)
        errors = (np.sqrt(((gradient @ x) * gradient).sum(axis=1)) for x in covariances)
        return Estimate(function(self.parameters), *errors)

    def average_fractions(self, fractions: Sequence[np.ndarray]) -> np.ndarray:
        """The (regions,) means over pT of each region's (B,) `fractions`."""
        return np.array([x.bin_fractions @ f for x, f in zip(self.spectra, fractions, strict=True)])

    def estimate_signal_fractions(self) -> Estimate:
        """One value for each region. The model error is the rms shift in `left_out`."""
        estimate = self.propagate_errors(
            lambda x: self.average_fractions(_unpack_parameters(x, self.spectra)[0])
        )
        if not self.left_out:
            return estimate
        truth = self.average_fractions(self.get_fractions())
        shifts = [fit.estimate_signal_fractions().value - truth for fit in self.left_out]
        return replace(estimate, model_err=compute_rms(shifts))

    def estimate_r(self, label: int) -> Estimate:
        """One value for each sample after the first. Outside the family, r has no true value."""
        return self.propagate_errors(lambda x: self.get_exponents(x)[label, 1:])

    def get_verdict(self, samples: Sequence[str]) -> str:
        verdict = f"the fit passes its goodness test (p = {self.p_value:.2g})"
        if self.p_value < MIN_P_VALUE:
            verdict = verdict.replace("passes", "FAILS")
            verdict += f": the data lie outside the family of {' and '.join(samples)}"
        if _find_limited(self.parameters).any():
            verdict += f"; a parameter stopped at its limit of {BOUNDS[0]} or {BOUNDS[1]}"
        return verdict


def _find_limited(parameters: np.ndarray) -> np.ndarray:
    """The (P,) mask of the parameters that lie on one of the BOUNDS."""
    return np.isclose(parameters[:, None], BOUNDS, atol=1e-3).any(axis=1)


def compute_rms(shifts: Sequence[np.ndarray]) -> np.ndarray:
    return np.sqrt(np.mean(np.square(shifts), axis=0))


def create_sample_exponents(index: int, sample_count: int) -> np.ndarray:
    """The (2, S) exponents of the sample `index` itself."""
    return np.eye(sample_count)[[index, index]]


def _unpack_parameters(
    parameters: np.ndarray, spectra: Sequence[Spectrum]
) -> tuple[list[np.ndarray], np.ndarray]:
    *fractions, r = np.split(parameters, np.cumsum([len(x.bin_fractions) for x in spectra]))
    return fractions, np.array([complete_exponents(x) for x in np.split(r, 2)])


def fit_regions(reference: JointOutputs, regions: Sequence[JointOutputs]) -> Fit:
    """Fit the simulated jets `reference` to `regions`, then again with each sample left out."""
    if not 1 <= len(regions) <= MAX_REGIONS:
        raise JetgaugeError(f"a fit takes 1 to {MAX_REGIONS} regions, not {len(regions)}")
    spectra, templates = [], []
    for number, region in enumerate(regions, 1):
        with add_error_context(f"region {number}"):
            size = compute_effective_size(region.weight) if region.weight.any() else 0
            if size < MIN_REGION_JETS:
                raise JetgaugeError(
                    f"has {size:.0f} effective jets, and a fit needs at least {MIN_REGION_JETS}"
                )
            bin_count = min(
                MAX_PT_BINS, int(_get_limiting_size(reference, region) / JETS_PER_PT_BIN)
            )
            edges = compute_quantile_edges(region.pt, region.weight, bin_count)
            spectra.append(Spectrum.from_edges(region, edges))
            templates.append(Template(reference, spectra[-1]))
    fit = _fit_templates(reference, regions, templates)
    if fit.degrees_of_freedom < 1:
        raise JetgaugeError("the model's outputs are too nearly constant on these jets for a fit")
    indices = range(reference.sample_count)
    return replace(fit, left_out=tuple(_leave_out(reference, templates, fit, x) for x in indices))


def _get_limiting_size(reference: JointOutputs, region: JointOutputs) -> float:
    cells = [reference.weight[reference.cell == x] for x in range(2 * reference.sample_count)]
    return min(map(compute_effective_size, [region.weight, *cells]))


def _leave_out(reference: JointOutputs, templates: list[Template], fit: Fit, index: int) -> Fit:
    exponents = create_sample_exponents(index, reference.sample_count)
    jets = reference.drop_sample(index)
    others, regions = jets.select_jets(jets.cell >= 0), []
    for template, fractions in zip(templates, fit.get_fractions(), strict=True):
        weight = template.compute_weights(fractions, exponents)
        regions.append(replace(jets, weight=weight).select_jets(weight != 0))
    return _fit_templates(others, regions, [Template(others, x) for x in fit.spectra])


def _compute_scores(
    jets: JointOutputs, edges: np.ndarray, fractions: np.ndarray, exponents: np.ndarray
) -> np.ndarray:
    """(J, D) statistics that span the derivatives of the network's log likelihood.

    They are the most precise ones near the given parameters. Fitting many more, such as the bins of
    a histogram, would bias r towards the centre, where the noise of the samples averages out.
    """
    z, pt_bin = jets.mean_z, np.searchsorted(edges, jets.pt)
    log_odds = logit(fractions.clip(MIN_CLASS_FRACTION, 1 - MIN_CLASS_FRACTION))[pt_bin]
    signal = expit(log_odds + z[..., 1] @ exponents[1] - z[..., 0] @ exponents[0])[:, None]
    log_ratios = (z[:, 1:] - z[:, :1]).clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
    by_pt = signal * np.eye(len(fractions))[pt_bin]
    return np.hstack([by_pt, (1 - signal) * log_ratios[..., 0], signal * log_ratios[..., 1]])


class _Histogram:
    """The bins of the goodness test, which hold equal parts of `region`.

    They are bins of the class discriminant, and within each of those, bins of each sample's
    discriminant against the first sample. The first bin is omitted, since the others determine it.
    """

    def __init__(self, region: JointOutputs, jet_count: float) -> None:
        by_class, by_sample = self._compute_discriminants(region)
        bin_count = min(MAX_HISTOGRAM_BINS, jet_count / JETS_PER_HISTOGRAM_BIN)
        axis_count = max(len(by_sample), 1)
        sample_bins = int(np.clip(np.sqrt(bin_count / axis_count / 2), 2, 4))
        class_bins = max(3, int(bin_count / (1 + axis_count * (sample_bins - 1))))
        self.class_edges = compute_quantile_edges(by_class, region.weight, class_bins)
        class_bin = np.searchsorted(self.class_edges, by_class)
        self.sample_edges = [
            (index, row, edge)
            for index in range(len(self.class_edges) + 1)
            for row, values in enumerate(by_sample)
            for mask in [class_bin == index]
            for edge in compute_quantile_edges(values[mask], region.weight[mask], sample_bins)
        ]

    @staticmethod
    def _compute_discriminants(jets: JointOutputs) -> tuple[np.ndarray, np.ndarray]:
        """The (J,) log ratio of the classes, and the (S - 1, J) log ratios of the samples."""
        z = jets.mean_z
        classes, samples = logsumexp(z, axis=1).T, logsumexp(z, axis=2).T
        return classes[1] - classes[0], samples[1:] - samples[0]

    def compute_indicators(self, jets: JointOutputs) -> np.ndarray:
        """(J, D)."""
        by_class, by_sample = self._compute_discriminants(jets)
        class_bin = np.searchsorted(self.class_edges, by_class)
        columns = [
            *(class_bin == index + 1 for index in range(len(self.class_edges))),
            *((class_bin == x) & (by_sample[row] > edge) for x, row, edge in self.sample_edges),
        ]
        return np.array(columns, float).reshape(-1, len(jets)).T


class _Comparison:
    """The means of D statistics in all regions, and their prediction from `reference`.

    `statistics` has a function for each region, from jets to their (J, D_region) values.
    """

    def __init__(
        self,
        reference: JointOutputs,
        regions: Sequence[JointOutputs],
        templates: list[Template],
        statistics: Sequence[Callable[[JointOutputs], np.ndarray]],
    ) -> None:
        self.z, self.templates = reference.z, templates
        self.spectra = [template.spectrum for template in templates]
        self.simulated = [function(reference) for function in statistics]
        self.observed, self.data_influence = [], []
        for region, spectrum, function in zip(regions, self.spectra, statistics, strict=True):
            values, weight = function(region), region.weight
            pt_bin = np.searchsorted(spectrum.edges, region.pt)
            means = create_group_means(pt_bin, weight, len(spectrum.bin_fractions)) @ values
            self.observed.append(spectrum.bin_fractions @ means)
            self.data_influence.append((values - means[pt_bin]) * (weight / weight.sum())[:, None])
        self._group_means: dict[tuple[bytes, int | None], list[np.ndarray]] = {}

    def compute_residuals(self, parameters: np.ndarray, network: int | None = None) -> np.ndarray:
        """(D,), with the weights between the samples from one `network` or from their mean."""
        fractions, exponents = _unpack_parameters(parameters, self.spectra)
        # A change of the fractions alone needs no pass over the jets.
        if (key := (exponents.tobytes(), network)) not in self._group_means:
            z = None if network is None else self.z[network]
            pairs = zip(self.templates, self.simulated, strict=True)
            self._group_means[key] = [x.create_means(exponents, z) @ y for x, y in pairs]
        parts = zip(self.templates, fractions, self._group_means[key], strict=True)
        predictions = [x.compute_coefficients(f, exponents) @ means for x, f, means in parts]
        return np.concatenate(predictions) - np.concatenate(self.observed)

    def compute_covariances(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (D, D) covariances of the residuals from the data, and from the simulated jets."""
        fractions, exponents = _unpack_parameters(parameters, self.spectra)
        parts = zip(self.templates, self.simulated, fractions, strict=True)
        influence = np.hstack([x.compute_influence(values, f, exponents) for x, values, f in parts])
        return block_diag(*(x.T @ x for x in self.data_influence)), influence.T @ influence


def _fit_templates(
    reference: JointOutputs, regions: Sequence[JointOutputs], templates: list[Template]
) -> Fit:
    spectra, sample_count = [x.spectrum for x in templates], reference.sample_count
    fraction_count = sum(len(x.bin_fractions) for x in spectra)
    parameters = centre = np.repeat([0.5, 1 / sample_count], [fraction_count, 2 * sample_count - 2])

    def list_scores(parameters: np.ndarray) -> list[Callable[[JointOutputs], np.ndarray]]:
        fractions, exponents = _unpack_parameters(parameters, spectra)
        return [
            partial(_compute_scores, edges=x.edges, fractions=f, exponents=exponents)
            for x, f in zip(spectra, fractions, strict=True)
        ]

    def compute_pulls(x: np.ndarray, comparison: _Comparison, whitening: np.ndarray) -> np.ndarray:
        return np.r_[whitening @ comparison.compute_residuals(x), (x - centre) / PRIOR_WIDTH]

    for _ in range(3):  # The best statistics and their covariance depend on the parameters.
        comparison = _Comparison(reference, regions, templates, list_scores(parameters))
        data_covariance, simulation_covariance = comparison.compute_covariances(parameters)
        whitening = _compute_whitening(data_covariance + simulation_covariance)
        result = least_squares(
            compute_pulls, parameters, bounds=BOUNDS, ftol=1e-6, args=(comparison, whitening)
        )
        parameters = result.x
    covariance = np.linalg.inv(result.jac.T @ result.jac)
    response = covariance @ result.jac[: len(whitening)].T @ whitening  # (P, D), to the statistics
    training_covariance = response @ simulation_covariance @ response.T
    stat_covariance = covariance - training_covariance
    if (network_count := len(reference.z)) > 1:
        # The error of the mean of the networks, which give the weights between the samples.
        residuals = [comparison.compute_residuals(parameters, x) for x in range(network_count)]
        training_covariance += np.cov(response @ np.transpose(residuals)) / network_count
    responses = np.split(response.T, np.cumsum([len(x) for x in comparison.observed])[:-1])
    influence = [x @ y for x, y in zip(comparison.data_influence, responses, strict=True)]
    chi2, degrees_of_freedom = _test_goodness(reference, regions, templates, parameters)
    return Fit(
        spectra,
        parameters,
        influence,
        stat_covariance,
        training_covariance,
        chi2,
        degrees_of_freedom,
    )


def _test_goodness(
    reference: JointOutputs,
    regions: Sequence[JointOutputs],
    templates: list[Template],
    parameters: np.ndarray,
) -> tuple[float, int]:
    """The histograms' chi-square and degrees of freedom, less what the parameters could absorb."""
    histograms = [_Histogram(x, _get_limiting_size(reference, x)) for x in regions]
    indicators = [histogram.compute_indicators for histogram in histograms]
    comparison = _Comparison(reference, regions, templates, indicators)
    whitening = _compute_whitening(np.add(*comparison.compute_covariances(parameters)))
    if not len(whitening):
        return 0.0, 0

    def compute_pulls(x: np.ndarray) -> np.ndarray:
        return whitening @ comparison.compute_residuals(x)

    pulls = compute_pulls(parameters)
    jacobian = approx_fprime(parameters, compute_pulls, DERIVATIVE_STEP).reshape(len(pulls), -1)
    jacobian[:, _find_limited(parameters)] = 0
    # The histograms are over all pT, so they see only the mean of a region's fractions.
    spectra = comparison.spectra
    r_identity = np.eye(2 * reference.sample_count - 2)
    jacobian = jacobian @ block_diag(
        *(np.ones((len(x.bin_fractions), 1)) for x in spectra), r_identity
    )
    step, _, rank, _ = np.linalg.lstsq(jacobian, pulls)
    return float(np.square(pulls - jacobian @ step).sum()), len(pulls) - int(rank)


def _compute_whitening(covariance: np.ndarray) -> np.ndarray:
    """The (rank, D) matrix that makes independent unit normals of statistics with `covariance`."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_kept = eigenvalues > 1e-9 * eigenvalues.max(initial=0)
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T


def summarize_fit(fit: Fit, samples: Sequence[str]) -> dict[str, Any]:
    """The verdict, `signal_fraction`, `r_signal` and `r_background` with errors, and the tests.

    `_err` is `_stat_err` and `_training_err` in quadrature, and `_total_err` adds `_model_err`. A
    fraction is a list if there are several regions, and an r if there are more than two samples.
    """

    def convert_values(values: np.ndarray) -> float | list[float]:
        return values.tolist() if len(values) > 1 else float(values[0])

    summary: dict[str, Any] = {"verdict": fit.get_verdict(samples), "samples": list(samples)}
    estimates = {"signal_fraction": fit.estimate_signal_fractions()}
    estimates |= {f"r_{SIDES[label]}": fit.estimate_r(label) for label in (1, 0)}
    for name, estimate in estimates.items():
        summary |= {key: convert_values(x) for key, x in estimate.get_columns(name).items()}
    summary |= {name: getattr(fit, name) for name in ("p_value", "chi2", "degrees_of_freedom")}
    truth = convert_values(fit.average_fractions(fit.get_fractions()))
    summary["left_out"] = {
        name: {
            "true_signal_fraction": truth,
            "signal_fraction": convert_values(other.estimate_signal_fractions().value),
            "p_value": other.p_value,
        }
        for name, other in zip(samples, fit.left_out, strict=True)
    }
    return summary
