"""The `invariant` job: train and measure a model for each critic and seed, and keep one."""

from collections.abc import Sequence

from raydal.arrays import Arrays
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.errors import DivergedError
from raydal.invariance.explanations import Explanations
from raydal.invariance.problem import check, prepare, with_distinct_names
from raydal.invariance.records import RecordBuilder, curves, unused_critics
from raydal.invariance.settings import InvariantSettings
from raydal.invariance.summary import InvariantSummary, Measures
from raydal.invariance.units import ModelUnits, TrainedModel
from raydal.models.embedding import embedding_for
from raydal.models.predictor import stored_part
from raydal.nn.devices import as_arrays
from raydal.nn.networks import MakeEncoder
from raydal.runs.folder import Run
from raydal.runs.predictor import Part, PredictorRecord


class InvariantJob:
    """One `invariant` run. The constructor checks the input, and `run` does the work."""

    def __init__(
        self,
        domains: Sequence[Rows],
        settings: InvariantSettings,
        beside: Sequence[str] = (),
        encoder: MakeEncoder | None = None,
    ) -> None:
        """`beside` names further kinds of critic, which are trained only for comparison."""
        self.settings = settings
        kinds = (settings.changed({"critic.kind": kind}).critic.kind for kind in beside)
        self.critics = list(dict.fromkeys([settings.critic.kind, *kinds]))
        domains = with_distinct_names(domains)
        check(domains)
        self.record = describe("invariant", settings, *((domain, True) for domain in domains))
        self._domains, self._encoder = domains, encoder
        self._features = (
            None if settings.features == "pixels" else embedding_for(settings.features, *domains)
        )
        if not self._features:
            self._prepare(domains)

    def _prepare(self, domains: Sequence[Rows]) -> None:
        self._domains = []
        embedder = self._features.embedder if self._features else None
        self.problem = prepare(domains, self.settings, embedder)
        self.training = ModelUnits(self.problem, self.settings, self._encoder)

    def run(self, runner: Runner) -> Run:
        """Train and measure all models, explain the predictor, and return what the run stores."""
        if self._features:
            self._prepare([self._features(domain, runner) for domain in self._domains])
        problem, training = self.problem, self.training
        trained = training.models(self.critics, runner)
        chosen = self._chosen(trained)
        record, arrays = self._stored(chosen)
        explanations = Explanations(training, chosen, record, arrays, runner)
        records = RecordBuilder(problem, [rows.labels for rows in training.held_out])
        models = list(map(records.model, trained, runner.run(training.measuring(trained))))
        predictor = next(model for model in models if model.name == chosen.name)
        if predictor.diverged:
            raise DivergedError(f"{chosen.name} diverged in training: lower the learning rate")
        tables = explanations.tables() | {"curves": curves(trained)}
        weights = explanations.arrays() | {"models": arrays}
        summary = InvariantSummary(
            **{name: getattr(predictor, name) for name in Measures.model_fields},
            protocol=f"{problem.protocol}; {training.encoder}, {training.steps:,} steps",
            domains=records.domains(predictor),
            classes=sorted(problem.classes.to_pylist()),
            predictor=chosen.name,
            distance_labels="predicted" if records.pseudo_labelled else "true",
            comparisons=predictor.comparisons,
            critics=records.critics(models),
            models=models,
            columns=problem.columns,
            critic_weights=training.choices,
            warnings=[
                *problem.notices,
                *records.notices(predictor, models),
                *unused_critics(training.choices),
                *explanations.notices(),
            ],
        )
        return Run(summary, self.record, tables, weights, predictor=record)

    def _chosen(self, trained: Sequence[TrainedModel]) -> TrainedModel:
        """The first finite model of the chosen critic.

        To choose by accuracy would bias that figure.
        """
        wanted = self.settings.critic.kind, bool(self.settings.fine_tune.epochs)
        for model in trained:
            finite = all(tensor.isfinite().all() for tensor in model.result.state.values())
            if (model.critic, model.fine_tuned) == wanted and finite:
                return model
        raise DivergedError("every seed diverged in training: lower the learning rate")

    def _stored(self, model: TrainedModel) -> tuple[PredictorRecord, Arrays]:
        """The record and the weights from which `predict` rebuilds the model."""
        problem, settings = self.problem, self.settings
        form = Part.model_validate(
            {"network": self.training.network, "width": settings.width, "hidden": settings.hidden}
        )
        part, arrays = stored_part(
            form, model.name, model.critic, problem.scaling, as_arrays(model.result.state)
        )
        record = PredictorRecord(
            classes=problem.classes.to_pylist(),
            shape=problem.shape,
            reading=problem.reading,
            parts=[part],
        )
        return record, arrays
