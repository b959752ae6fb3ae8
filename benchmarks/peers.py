"""How SciPy is asked for the same fit as ours."""

UNITLESS = ("von_mises", "chi_squared", "beta")


def scipy_call(model):
    """SciPy's name for a family, and the arguments that hold its location and scale where ours has none."""
    fixed = {"floc": 0} if model.support.low == 0 else {}
    fixed |= {"fscale": 1} if model.name in UNITLESS else {}
    return model.scipy_equivalent.partition("(")[0], fixed
