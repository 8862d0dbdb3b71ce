"""Which edits change a program's hash."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trainer.observer.identity import identify

PROGRAM = """
def layer(x, w):
    gate = jnp.tanh(x @ w)
    shift = jnp.sin(x) * 0.5
    return gate + shift, None

def loss(ws, x):
    x = jax.lax.scan(layer, x, ws)[0]
    return jnp.where(x > 0, x, TABLE[:8]).mean() + (x @ TABLE.reshape(8, -1)).max()

main = jax.jit(jax.value_and_grad(loss))
"""


def identity(old="", new=""):
    assert old in PROGRAM
    names = {"jax": jax, "jnp": jnp, "TABLE": np.arange(800, dtype="float32")}
    exec(PROGRAM.replace(old, new), names)
    facts = identify(names["main"].lower(jnp.ones((3, 8, 8)), jnp.ones((4, 8))).compiler_ir())[1]
    return facts["hash"], facts.get("constants")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("layer", "block"),
        ("loss", "objective"),
        ("def layer", "\n\n# Moved.\ndef layer"),
        ("gate + shift", "shift + gate"),
        ("jnp.tanh(x @ w)", "(lambda y: jnp.tanh(y))(jnp.matmul(x, w))"),
        ("jnp.tanh(x @ w)", "jax.named_call(jnp.tanh, name='gate')(x @ w)"),
        ("    return gate", "    unused = jnp.cos(x)\n    return gate"),
    ],
)
def test_a_refactoring_keeps_it(old, new):
    assert identity(old, new) == identity()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("jnp.sin", "jnp.cos"),
        ("0.5", "0.25"),
        ("gate + shift", "gate - shift"),
        ("x @ w", "x @ w.T"),
        ("x > 0", "x >= 0"),
        ("x @ w", "jnp.matmul(x, w, precision='highest')"),
        ("scan(layer", "scan(jax.checkpoint(layer)"),
        ("x, ws)", "x, ws, unroll=3)"),
        ("x, ws)", "x, ws, reverse=True)"),
        ("(loss))", "(loss), donate_argnums=0)"),
    ],
)
def test_a_change_to_the_computation_changes_it(old, new):
    assert identity(old, new) != identity()


@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="from JAX 0.12, a large array is an argument")
def test_the_values_of_a_large_constant_have_a_hash_of_their_own():
    (program, constants), doubled = (
        identity(),
        identity("TABLE[:8]).mean() + (x @ TABLE.", "TABLE[:8]).mean() + (x @ (2 * TABLE)."),
    )
    assert (doubled[0] == program, doubled[1] == constants) == (True, False)


def attention(order, wrap=lambda each: each, roles=(0, 1, 2)):
    def block(x, weights):
        made = {at: x @ weights[at] for at in order}
        query, key, value = (made[at] for at in roles)
        return x + jnp.tanh(query @ key.T) @ value, None

    main = jax.jit(jax.grad(lambda params, x: jax.lax.scan(wrap(block), x, params)[0].sum()))
    return identify(main.lower(jnp.ones((2, 3, 8, 8)), jnp.ones((8, 8))).compiler_ir())[1]["hash"]


def in_a_branch(block):
    return lambda x, weights: jax.lax.cond(x.sum() > 0, block, lambda x, _: (x, None), x, weights)


@pytest.mark.parametrize(
    "wrap", [lambda each: each, jax.checkpoint, in_a_branch, lambda each: in_a_branch(in_a_branch(each))]
)
def test_reordering_under_a_gradient_keeps_it_and_swapping_roles_does_not(wrap):
    assert attention((0, 1, 2), wrap) == attention((2, 1, 0), wrap) != attention((0, 1, 2), wrap, roles=(1, 0, 2))


def test_loops_that_carry_equal_starts_differ_by_what_feeds_what():
    def shifted(body, result):
        main = jax.jit(lambda x: jax.lax.fori_loop(0, 9, lambda _, each: body(*each), (x, x, x))[result])
        return identify(main.lower(1.0).compiler_ir())[1]["hash"]

    hashes = [
        shifted(lambda a, b, c: (b * 2, c * 2, jnp.sin(a)), 0),
        shifted(lambda a, b, c: (b * 2, c * 2, jnp.sin(a)), 1),
        shifted(lambda a, b, c: (b * 2, c * 2, jnp.sin(b) + 0 * a), 0),
        shifted(lambda a, b, c: (b * 2, c * 2, jnp.sin(a) + 0 * b), 0),
        shifted(lambda a, b, c: (b * 2, c * 2, jnp.cos(a)), 0),
    ]
    assert len({*hashes}) == len(hashes)
    assert shifted(lambda c, b, a: (jnp.sin(a), c * 2, b * 2), 2) == hashes[0]


def test_branches_differ_by_their_index_order_results_and_effects():
    def both(x):
        return jnp.sin(x), jnp.cos(x)

    def neither(x):
        return x, x

    def printing(branch):
        return lambda x: jax.debug.print("here") or branch(x)

    def switched(*branches, index=jnp.floor, result=0):
        main = jax.jit(lambda x: jax.lax.switch(index(x).astype(int), branches, x)[result])
        return identify(main.lower(1.0).compiler_ir())[1]["hash"]

    hashes = [
        switched(both, neither),
        switched(both, neither, index=jnp.ceil),
        switched(both, neither, result=1),
        switched(neither, both),
        switched(both, neither, both),
        switched(printing(both), neither),
        switched(both, printing(neither)),
    ]
    assert len({*hashes}) == len(hashes)
    assert switched(lambda x: both(x)[::-1], neither, result=1) == hashes[0]


def test_a_branch_with_no_result_does_not_hide_what_follows():
    def program(last):
        def main(x):
            jax.lax.cond(x > 0, lambda: jax.debug.print("positive"), lambda: None)
            return last(x)

        return identify(jax.jit(main).lower(1.0).compiler_ir())[1]["hash"]

    assert program(jnp.sin) == program(jnp.sin) != program(jnp.cos)
