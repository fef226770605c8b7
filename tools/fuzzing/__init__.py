"""The fuzzer's families. Each draws what a round keeps, and gives a function that makes a few checked calls."""

from fuzzing import arrays, conv, entries, formats, graphs, nn, products, programs, reductions

FAMILIES = {
    family.__name__: family
    for family in (
        products.quantized_products,
        products.integer_products,
        products.float_products,
        formats.weight_formats,
        formats.stepped_weights,
        reductions.extremes,
        reductions.places,
        reductions.layouts,
        arrays.elementwise,
        arrays.sums,
        arrays.gathers_and_joins,
        nn.rows,
        nn.attention,
        nn.cached_attention,
        conv.convolutions,
        conv.zero_points,
        conv.pooling_and_resizing,
        programs.chains,
        graphs.graphs,
        entries.tester_cases,
        products.bfloat16_products,
        arrays.scatters,
    )
}
