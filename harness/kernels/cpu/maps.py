"""From a tile's projections to H_pre, H_post and H_res, and back. Every pointer to vectors has one token per lane.

`values` holds the maps as [pre | post | res], with res indexed [out, in]. `saved` holds the normalised projections,
in the order of the bias, and then each group's 1 / RMS.
"""

from typing import Any

from harness.kernels.cpu.plan import Plan
from harness.kernels.cpu.simd import Pointer, at_least, at_most, exp_minus, filled, helper, inlined, total, vectors


@inlined
def locate(n: int, rounds: int, c: int) -> tuple[int, int]:
    """For entry c of the bias: its place in `values`, and its gate."""
    if rounds:
        return c, min(c // n, 2)
    source, column = c // (n + 2), c % (n + 2)
    return column * n + source, int(column == 1)


@helper
def normalise(matrix: Pointer, n: int, between: int, along: int, sums: Pointer) -> None:
    """Divide each of n lines by its sum. Rows lie n apart with steps of 1 along them; columns the other way round."""
    for i in range(n):
        line, line_sum = matrix + i * between, filled(0.0)
        for j in range(n):
            line_sum += line[j * along]
        sums[i], inverse = line_sum, 1.0 / line_sum
        for j in range(n):
            line[j * along] = line[j * along] * inverse


@helper
def subtract_maxima(matrix: Pointer, n: int, between: int, along: int) -> None:
    for i in range(n):
        line = matrix + i * between
        top = line[0]
        for j in range(n):
            top = at_least(line[j * along], top)
        for j in range(n):
            line[j * along] = line[j * along] - top


@helper
def sinkhorn(matrix: Pointer, n: int, rounds: int, trail: Pointer) -> None:
    """Logits to H_res, in place. `trail` keeps the first step's result [N, N] and every step's sums [2 rounds, N]."""
    sums = trail + n * n
    subtract_maxima(matrix, n, 1, n)
    for c in range(n * n):
        trail[c] = exp_minus(matrix[c], 0.0)
    normalise(trail, n, 1, n, sums)
    # A whole row of that may have underflowed. Scaling a row changes nothing, so start again from its largest logit.
    subtract_maxima(matrix, n, n, 1)
    for c in range(n * n):
        matrix[c] = exp_minus(matrix[c], 0.0) / sums[c % n]
    for step in range(1, 2 * rounds):
        between, along = (n, 1) if step % 2 else (1, n)
        normalise(matrix, n, between, along, sums + step * n)


@helper
def sinkhorn_backward(matrix: Pointer, d: Pointer, n: int, rounds: int, trail: Pointer) -> None:
    """Turn d from H_res's gradient into the logits'. Undoes the steps on `matrix` one by one.

    d is carried as the gradient of log(matrix), for which each step is a log-softmax and needs no division.
    """
    sums = trail + n * n
    for c in range(n * n):
        d[c] = d[c] * matrix[c]
    for step in range(2 * rounds - 1, -1, -1):
        between, along = (n, 1) if step % 2 else (1, n)
        result = matrix if step else trail
        for i in range(n):
            line, d_line, d_sum = result + i * between, d + i * between, filled(0.0)
            line_sum = sums[step * n + i]
            for j in range(n):
                d_sum += d_line[j * along]
            for j in range(n):
                entry = line[j * along]
                d_line[j * along] = d_line[j * along] - entry * d_sum
                line[j * along] = entry * line_sum


@helper
def activation(projection: Pointer, rounds: int) -> Any:
    """HC's tanh; mHC has none."""
    if rounds:
        return projection[0]
    grown = exp_minus(2.0 * at_most(projection[0], 20.0), 1.0)
    return grown / (grown + 2.0)


@helper
def make_maps(plan: Plan, saved: Pointer, gates: Pointer, bias: Pointer, scratch: Pointer) -> None:
    n, values = plan.n, vectors(scratch + plan.values)
    for c in range(plan.maps):
        slot, gate = locate(n, plan.rounds, c)
        value = filled(bias[c])
        if plan.groups:
            value += gates[gate] * activation(saved + c, plan.rounds)
        if plan.rounds and gate < 2:
            value = (1.0 + gate) / (1.0 + exp_minus(0.0 - value, 0.0))  # H_post is twice a sigmoid
        values[slot] = value
    if plan.rounds:
        sinkhorn(values + 2 * n, n, plan.rounds, vectors(scratch + plan.sinkhorn))


@helper
def maps_backward(plan: Plan, saved: Pointer, gates: Pointer, scratch: Pointer) -> None:
    """After `make_maps`, turn `d_values` into the raw projections' gradient, and add to the gates' and the bias's.

    `shrink` gets, for each stream, the factor on x in the gradient through the norm.
    """
    n, values, d_values = plan.n, vectors(scratch + plan.values), vectors(scratch + plan.d_values)
    shrink, d_gates, d_bias = vectors(scratch + plan.shrink), scratch + plan.d_gates, scratch + plan.d_bias
    if plan.rounds:
        sinkhorn_backward(values + 2 * n, d_values + 2 * n, n, plan.rounds, vectors(scratch + plan.sinkhorn))
    for j in range(n):
        shrink[j] = 0.0
    for c in range(plan.maps):
        slot, gate = locate(n, plan.rounds, c)
        d = d_values[slot]
        if plan.rounds and gate < 2:
            d = d * values[slot] * (1.0 - values[slot] / (1.0 + gate))
        d_bias[c] += total(d)
        if plan.groups:
            group, activated = c // plan.outputs, activation(saved + c, plan.rounds)
            d_gates[gate] += total(d * activated)
            if not plan.rounds:
                d = d * (1.0 - activated * activated)
            inverse_rms = saved[plan.maps + group]
            d_values[slot] = d = d * gates[gate] * inverse_rms
            shrink[group] = shrink[group] - d * saved[c] * inverse_rms / plan.features
    if plan.rounds:
        for j in range(n):
            shrink[j] = shrink[0]
