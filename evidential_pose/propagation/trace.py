"""Run any module by the rules, along the graph that `torch.export` traces of it."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from evidential_pose.errors import SettingsError
from evidential_pose.propagation import maps, rules
from evidential_pose.propagation.noise import last_tensor, only_noise
from evidential_pose.propagation.noisy import Noisy, as_noisy

RULES = rules.RULES | maps.RULES
EXACT = RULES | {"relu": rules.gaussian_relu}
ONE_NOISY = set(RULES) - {"add", "sub", "mul", "div", "matmul", "mm", "bmm", "expand_as", "view_as"}
"""Their rules allow noise in the first argument alone."""


class _Whole(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return last_tensor(self.model(*inputs))


class _Step(NamedTuple):
    node: fx.Node
    name: str
    pure: Any
    """The operator, in the form that overwrites nothing."""
    is_source: bool
    is_covered: bool
    last_uses: list[fx.Node]


def _step(node: fx.Node, last_uses: list[fx.Node]) -> _Step:
    op: Any = node.target
    if not hasattr(op, "overloadpacket"):
        return _Step(node, "", op, False, op is operator.getitem, last_uses)
    name, is_covered = op.overloadpacket.__name__, True
    if name.endswith("_"):
        name, first = name[:-1], node.all_input_nodes[0]
        op = getattr(torch.ops.aten, name, None)
        # Writing to a view would also change what it is a view of.
        is_view = getattr(first.target, "is_view", False) and "dropout" not in str(first.target)
        is_covered = bool(node.users) and not (is_view and len(first.all_input_nodes[0].users) > 1)
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags  # type: ignore[union-attr]
    is_source = is_random and "attention" not in name and name not in ("lstm", "gru")
    return _Step(node, name, op, is_source, is_covered and name in RULES, last_uses)


class Trace:
    """A module's operators for one kind of input. The weights are looked up at each call."""

    def __init__(self, model: nn.Module, inputs: Sequence[Tensor]) -> None:
        example = tuple(x.detach().clone() for x in inputs)
        batch = {0: torch.export.Dim.AUTO} if example[0].shape[0] > 1 else None
        try:
            with only_noise(model), torch.no_grad():
                program = torch.export.export(
                    _Whole(model),
                    (example,),
                    dynamic_shapes=((batch,) * len(example),),
                    strict=False,
                )
        except SettingsError:
            raise
        except Exception as error:  # Tracing runs the user's code, and so may raise anything.
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise SettingsError(f"torch.export cannot trace the model: {cause}") from error
        nodes = [node for node in program.graph.nodes if "_assert" not in str(node.target)]
        given = dict(zip(nodes, program.graph_signature.input_specs, strict=False))
        self._inputs = [node for node, spec in given.items() if spec.target is None]
        self._constants = {
            node: program.constants[spec.target]
            for node, spec in given.items()
            if spec.target and spec.kind.name == "CONSTANT_TENSOR"
        }
        self._weights = {
            node: spec.target.split(".")[1:]
            for node, spec in given.items()
            if spec.target and node not in self._constants
        }
        last = {used: node for node in nodes for used in node.all_input_nodes}
        self._steps = [
            _step(node, [used for used in node.all_input_nodes if last[used] is node])
            for node in nodes
            if node.op == "call_function"
        ]
        self._output = nodes[-1].all_input_nodes[-1]
        self.takes_any_batch = not isinstance(self._inputs[0].meta["val"].shape[0], int)

    def run(
        self,
        model: nn.Module,
        inputs: Sequence[Tensor | Noisy],
        table: Mapping[str, Any],
        full: bool,
    ) -> Noisy:
        """Return the output's mean and spread."""
        values: dict[fx.Node, Any] = dict(zip(self._inputs, inputs, strict=True)) | self._constants
        values |= {node: reduce(getattr, path, model) for node, path in self._weights.items()}
        reached = {node for node in self._inputs if isinstance(values[node], Noisy)}
        for step in self._steps:
            node = step.node
            args: Any = fx.map_arg(node.args, values.__getitem__)
            options: Any = fx.map_arg(node.kwargs, values.__getitem__)
            if not step.is_source and reached.isdisjoint(node.all_input_nodes):
                found = node.target(*args, **options)  # type: ignore[operator]
            else:
                is_odd = step.name in ONE_NOISY and any(isinstance(a, Noisy) for a in args[1:])
                if is_odd or not step.is_covered:
                    raise _no_rule(node)
                found = (
                    table[step.name](step.pure, *args, **options) if step.name else step.pure(*args)
                )
                if found is None:
                    raise _no_rule(node)
                if isinstance(found, Noisy | list):
                    reached.add(node)
                found = found.widened() if full and isinstance(found, Noisy) else found
            values[node] = found
            for used in step.last_uses:
                del values[used]
        return as_noisy(values[self._output])


def _no_rule(node: fx.Node) -> SettingsError:
    path, kind = list(node.meta["nn_module_stack"].values())[-1]
    where = "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split("."))
    return SettingsError(
        f"no variance rule for this use of {node.target} in {where[1:]}, "
        f"{kind.rpartition('.')[2]}; put the noise after it, or use sample_moments"
    )


class Traces:
    """Traces a module once for each kind of input. Copies of the module share them."""

    def __init__(self, *, full: bool = False, exact_relu: bool = False) -> None:
        self._full, self._exact_relu, self._traces = full, exact_relu, dict[Any, Trace]()

    def __getstate__(self) -> dict[str, Any]:
        """Graphs cannot be pickled, and are soon traced again."""
        return vars(self) | {"_traces": {}}

    def __deepcopy__(self, _: object) -> "Traces":
        return self

    def moments(self, model: nn.Module, *inputs: Tensor | Noisy) -> tuple[Tensor, Tensor]:
        """Return the mean and the spread of the module's output."""
        means = list(map(rules.mean_of, inputs))
        kind = tuple((x.shape[1:], x.dtype, x.device) for x in means)
        if not (trace := self._traces.get(kind) or self._traces.get((kind, len(means[0])))):
            trace = Trace(model, means)
            self._traces[kind if trace.takes_any_batch else (kind, len(means[0]))] = trace
        found = trace.run(model, inputs, EXACT if self._exact_relu else RULES, self._full)
        return found.mean, (found.widened() if self._full else found).spread


class Propagation(nn.Module):
    """A model, sharing its weights, as a map from an input to a mean and a spread.

    With `full`, vectors carry a covariance; feature maps always carry variances alone. With
    `exact_relu`, a ReLU takes the moments of a Gaussian input instead of its slope at the mean.
    The model is put in evaluation mode.
    """

    def __init__(self, model: nn.Module, *, full: bool = False, exact_relu: bool = False) -> None:
        super().__init__()
        self.model, self.full = model, full
        self._traces = Traces(full=full, exact_relu=exact_relu)
        self.eval()

    def forward(self, x: Tensor, spread: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`spread` is that of the input, if it has any."""
        given = x if spread is None else Noisy(x, spread)
        is_widened = self.full and isinstance(given, Noisy)
        return self._traces.moments(self.model, given.widened() if is_widened else given)  # type: ignore[union-attr]
