"""The fuzzer's families. Each draws what a round keeps, and gives a function that makes a few checked calls."""

from fuzzing import entries, products, programs, reductions

FAMILIES = {
    family.__name__: family
    for family in (
        products.quantized_products,
        products.integer_products,
        products.float_products,
        reductions.extremes,
        reductions.places,
        reductions.layouts,
        programs.chains,
        entries.tester_cases,
    )
}
