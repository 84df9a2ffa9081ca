"""A family's spec with a GGUF file's tensors in place of the checkpoint's.

GGUF names a tensor by its role, whatever the family calls it. Every matrix is [outputs, inputs], a layer's experts
are stacked, and a norm's weight includes its offset.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from logitry.contract.errors import LogitryError
from logitry.models.files.gguf_header import Entry
from logitry.models.spec import (
    Attention,
    Block,
    Embedding,
    Encoder,
    Experts,
    Linear,
    Memory,
    Mlp,
    Model,
    Norm,
    Op,
    Parallel,
    PerLayerInput,
    Stack,
    Tensor,
    find_all,
)


class Binding:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    def model(self, model: Model) -> Model:
        head = self._linear(model.head, "output" if self._holds("output") else "token_embd")
        decoder = self._stack(model.decoder, "dec." if model.encoder else "")
        return replace(model, encoder=model.encoder and self._encoder(model.encoder), decoder=decoder, head=head)

    def _encoder(self, encoder: Encoder) -> Encoder:
        def memory(of: Memory) -> Memory:
            path = f"dec.blk.{of.store}.cross_attn_"
            return replace(of, key=self._linear(of.key, f"{path}k"), value=self._linear(of.value, f"{path}v"))

        return Encoder(self._stack(encoder.stack, "enc."), tuple(map(memory, encoder.memories)))

    def _stack(self, stack: Stack, prefix: str) -> Stack:
        learned = stack.positions
        return replace(
            stack,
            embedding=self._table(stack.embedding, "token_embd"),
            positions=self._table(learned, "position_embd") if isinstance(learned, Embedding) else learned,
            blocks=tuple(self._block(block, f"{prefix}blk.{_layer(block)}.") for block in stack.blocks),
            norm=self._norm(stack.norm, f"{prefix}output_norm"),
        )

    def _block(self, block: Block, layer: str, is_branch: bool = False) -> Block:
        if isinstance(block.op, Attention) and block.op.over_source and not block.op.key:
            layer += "cross_"
        before, after = self._norm_names(block, layer, is_branch)
        return Block(
            self._op(block.op, layer),
            block.before and self._norm(block.before, layer + before),
            block.after and self._norm(block.after, layer + after),
            block.rescale and self._tensor(f"{layer}layer_output_scale.weight", block.rescale.shape),
        )

    def _norm_names(self, block: Block, layer: str, is_branch: bool) -> tuple[str, str]:
        if isinstance(block.op, PerLayerInput):
            return "", "post_norm"
        if not isinstance(block.op, Mlp | Experts | Parallel):
            return "attn_norm", "post_attention_norm"
        if is_branch and block.after:
            return (
                ("ffn_norm", "post_ffw_norm_1") if isinstance(block.op, Mlp) else ("pre_ffw_norm_2", "post_ffw_norm_2")
            )
        return "ffn_norm" if self._holds(f"{layer}ffn_norm") else "post_attention_norm", "post_ffw_norm"

    def _op(self, op: Op, layer: str) -> Op:
        match op:
            case Attention():
                return self._attention(op, f"{layer}attn_")
            case Mlp():
                return self._mlp(op, f"{layer}ffn_{{}}")
            case Experts():
                return self._experts(op, f"{layer}ffn_")
            case PerLayerInput():
                return self._per_layer_input(op, layer)
            case Parallel():
                return Parallel(tuple(self._block(branch, layer, is_branch=True) for branch in op.branches))
        raise LogitryError(f"{type(op).__name__} layers cannot be read from GGUF")

    def _attention(self, op: Attention, path: str) -> Attention:
        key, value, bias = op.key, op.value, op.relative_bias
        if bias:  # the first layer's serves all
            bias = replace(bias, weight=self._tensor(re.sub(r"\d+", "0", path) + "rel_b.weight", bias.weight.shape))
        if key and value and self._holds(f"{path}qkv"):
            query, key, value = self._fused([op.query, key, value], f"{path}qkv")
        else:
            query, key = self._linear(op.query, f"{path}q"), key and self._linear(key, f"{path}k")
            value = key if op.value == op.key else value and self._linear(value, f"{path}v")
        return replace(
            op,
            query=query,
            key=key,
            value=value,
            output=self._linear(op.output, f"{path}o" if self._holds(f"{path}o") else f"{path}output"),
            relative_bias=bias,
            query_norm=op.query_norm and self._norm(op.query_norm, f"{path}q_norm"),
            key_norm=op.key_norm and self._norm(op.key_norm, f"{path}k_norm"),
            sinks=op.sinks and self._tensor(f"{path}sinks.weight", op.sinks.shape),
        )

    def _mlp(self, op: Mlp, path: str, place: tuple[int, ...] = ()) -> Mlp:
        gate: Linear | None
        if op.gate and not self._holds(path.format("gate")):
            fused = path.format("gate_up" if self._holds(path.format("gate_up")) else "up")
            gate, up = self._fused([op.gate, op.up], fused, place)
        else:
            gate = op.gate and self._linear(op.gate, path.format("gate"), place)
            up = self._linear(op.up, path.format("up"), place)
        return replace(op, gate=gate, up=up, down=self._linear(op.down, path.format("down"), place))

    def _experts(self, op: Experts, path: str) -> Experts:
        total = len(op.experts)
        return replace(
            op,
            router=self._linear(op.router, f"{path}gate_inp"),
            experts=tuple(self._mlp(mlp, f"{path}{{}}_exps", (index, total)) for index, mlp in enumerate(op.experts)),
            router_norm=op.router_norm and self._norm(op.router_norm, f"{path}gate_inp", "scale"),
            expert_scales=op.expert_scales and self._tensor(f"{path}down_exps.scale", (total,)),
        )

    def _per_layer_input(self, op: PerLayerInput, layer: str) -> PerLayerInput:
        projections = self._tensor("per_layer_model_proj.weight", op.projection.weight.stored_shape)
        return replace(
            op,
            gate=self._linear(op.gate, f"{layer}inp_gate"),
            down=self._linear(op.down, f"{layer}proj"),
            projection=replace(op.projection, weight=replace(projections, views=op.projection.weight.views)),
            norm=self._norm(op.norm, "per_layer_proj_norm"),
            embedding=self._table(op.embedding, "per_layer_token_embd"),
        )

    def _linear(self, linear: Linear, path: str, place: tuple[int, ...] = ()) -> Linear:
        return self._fused([linear], path, place)[0]

    def _fused(self, linears: list[Linear], path: str, place: tuple[int, ...] = ()) -> list[Linear]:
        """Linears that follow one another in a tensor. `place` is an expert's index and the number of experts."""
        sizes = [linear.outputs for linear in linears]
        weight = self._tensor(f"{path}.weight", (*place[1:], sum(sizes), linears[0].inputs))
        is_biased = linears[0].bias or f"{path}.bias" in self._entries
        bias = self._tensor(f"{path}.bias", weight.stored_shape[:-1]) if is_biased else None
        whole = Linear(weight.at(place[0]), bias and bias.at(place[0])) if place else Linear(weight, bias)
        parts = whole.split(*sizes) if len(sizes) > 1 else [whole]
        return [
            replace(linear, weight=part.weight, bias=part.bias) for linear, part in zip(linears, parts, strict=True)
        ]

    def _table(self, embedding: Embedding, path: str) -> Embedding:
        return replace(embedding, table=self._tensor(f"{path}.weight", embedding.table.shape))

    def _norm(self, norm: Norm, path: str, ending: str = "weight") -> Norm:
        weight = norm.weight and self._tensor(f"{path}.{ending}", norm.weight.shape)
        bias = norm.bias and self._tensor(f"{path}.bias", norm.bias.shape)
        return replace(norm, weight=weight, bias=bias, offset=0.0)

    def _holds(self, path: str) -> bool:
        return f"{path}.weight" in self._entries

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self._entries:
            raise LogitryError(f"it holds no tensor {name}")
        if (entry := self._entries[name]).shape != shape:
            raise LogitryError(f"its tensor {name} has shape {entry.shape}, but its metadata implies {shape}")
        return Tensor(name, shape, stored_type=entry.stored_type)


def _layer(block: Block) -> str:
    """Every family has the layer's number in its tensors' names."""
    return re.findall(r"\.(\d+)\.", next(find_all(Tensor, block)).name)[0]
