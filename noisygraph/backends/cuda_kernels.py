"""The CUDA backend's loops, as sources for `cupy.ElementwiseKernel`.

`Backend` documents the formula of each. Every array is `raw`, so it is indexed as if flat, and `i`
numbers the threads. T is a floating-point type, and I and J are integer types.
"""

from typing import NamedTuple


class Source(NamedTuple):
    inputs: str
    outputs: str
    body: str


_ROW = "const long long start = i * width, stop = start + width;\n"


def _run_of(name: str, starts: str, count: str, item: str = "i") -> str:
    """Return code that finds by bisection which of `count` runs from `starts` holds `item`."""
    return f"""
        long long {name} = 0, beyond = {count};
        while (beyond - {name} > 1) {{
            const long long middle = ({name} + beyond) / 2;
            if ({starts}[middle] <= {item}) {name} = middle; else beyond = middle;
        }}
    """


# A thread for each entry of the output. Neighbouring threads read neighbouring numbers.
_BY_ENTRY = {
    "spmm": Source(
        "raw I indptr, raw I indices, raw T data, raw T x, int64 width",
        "raw T out",
        """
        const long long row = i / width, column = i % width;
        T sum = 0;
        for (long long e = indptr[row]; e < indptr[row + 1]; e++)
            sum += data[e] * x[indices[e] * width + column];
        out[i] = sum;
        """,
    ),
    "add_scaled": Source("T scale, raw T x", "raw T out", "out[i] += scale * x[i];"),
    "partial_maxima": Source(
        "raw T x, int64 step, int64 length",
        "raw T top",
        """
        T best = x[i];
        for (long long k = i + step; k < length; k += step) best = x[k] > best ? x[k] : best;
        top[i] = best;
        """,
    ),
    "exp_columns": Source(
        "raw T top, int64 width", "raw T x", "x[i] = exp(x[i] - top[i % width]);"
    ),
    "exp_columns_backward": Source(
        "raw T e, raw T shift, int64 width",
        "raw T d_e",
        "d_e[i] = e[i] * (d_e[i] - shift[i % width]);",
    ),
    "activate": Source(
        "raw T bias, raw T mask, int64 width",
        "raw T x",
        "const T sum = x[i] + bias[i % width]; x[i] = (sum < 0 ? (T)0 : sum) * mask[i];",
    ),
    "activate_backward": Source(
        "raw T a, T scale", "raw T d_a", "d_a[i] *= a[i] > 0 ? scale : (T)0;"
    ),
    "add_branch": Source(
        "raw T branch, raw T bias, raw T mask, raw T trunk, int64 width",
        "raw T y",
        "y[i] = trunk[i] + (branch[i] + bias[i % width]) * mask[i];",
    ),
    "add_transposed_spmm": Source(
        "raw I indptr, raw I indices, raw T data, raw T x, int64 n_rows, int64 width",
        "raw T out",
        "const long long e = i / width, column = i % width;"
        + _run_of("row", "indptr", "n_rows", "e")
        + "atomicAdd(&out[indices[e] * width + column], data[e] * x[row * width + column]);",
    ),
    "adam": Source(
        "raw T d_x, T rate, T decay, T eps, T mean_step, T square_step",
        "raw T x, raw T mean, raw T square",
        """
        const T g = d_x[i] + decay * x[i];
        mean[i] += mean_step * (g - mean[i]);
        square[i] += square_step * (g * g - square[i]);
        x[i] -= rate * mean[i] / (sqrt(square[i]) + eps);
        """,
    ),
}

# A thread for each row. Rows are a few hundred numbers at most, so launches would cost more.
_BY_ROW = {
    "unit_rows": Source(
        "int64 width",
        "raw T x",
        """
        T square = 1e-20;
        for (long long k = start; k < stop; k++) square += x[k] * x[k];
        const T scale = 1 / sqrt(square);
        for (long long k = start; k < stop; k++) x[k] *= scale;
        """,
    ),
    "layer_norm": Source(
        "raw T x, T epsilon, int64 width",
        "raw T y, raw T r",
        """
        T mean = 0, square = 0;
        for (long long k = start; k < stop; k++) mean += x[k];
        mean /= width;
        for (long long k = start; k < stop; k++) square += (x[k] - mean) * (x[k] - mean);
        const T scale = 1 / sqrt(square / width + epsilon);
        for (long long k = start; k < stop; k++) y[k] = (x[k] - mean) * scale;
        r[i] = scale;
        """,
    ),
    "layer_norm_backward": Source(
        "raw T d_y, raw T y, raw T r, int64 width",
        "raw T d_x",
        """
        T mean = 0, along = 0;
        for (long long k = start; k < stop; k++) { mean += d_y[k]; along += d_y[k] * y[k]; }
        mean /= width;
        along /= width;
        for (long long k = start; k < stop; k++) d_x[k] += r[i] * (d_y[k] - mean - y[k] * along);
        """,
    ),
    "softmax": Source(
        "int64 width",
        "raw T x",
        """
        T top = x[start], total = 0;
        for (long long k = start; k < stop; k++) top = x[k] > top ? x[k] : top;
        for (long long k = start; k < stop; k++) { x[k] = exp(x[k] - top); total += x[k]; }
        for (long long k = start; k < stop; k++) x[k] /= total;
        """,
    ),
    "softmax_backward": Source(
        "raw T p, int64 width",
        "raw T d_p",
        """
        T along = 0;
        for (long long k = start; k < stop; k++) along += d_p[k] * p[k];
        for (long long k = start; k < stop; k++) d_p[k] = p[k] * (d_p[k] - along);
        """,
    ),
}

# A thread for each pair of rows, or for each row's pairs. Nothing is gathered.
_BY_PAIR = {
    "pair_dots": Source(
        "raw T x, raw T y, raw I first, raw J second, int64 width",
        "raw T dots",
        """
        const long long a = first[i] * width, b = second[i] * width;
        T sum = 0;
        for (long long c = 0; c < width; c++) sum += x[a + c] * y[b + c];
        dots[i] = sum;
        """,
    ),
    "sddmm": Source(
        "raw I indptr, raw I indices, raw T x, raw T y, int64 n_rows, int64 width",
        "raw T dots",
        _run_of("row", "indptr", "n_rows")
        + """
        const long long a = row * width, b = indices[i] * width;
        T sum = 0;
        for (long long c = 0; c < width; c++) sum += x[a + c] * y[b + c];
        dots[i] = sum;
        """,
    ),
    "keep_nearest": Source(
        "raw T x, raw I order, raw J bounds, int64 n_buckets, int64 width, int64 n_places",
        "raw I table, raw T dots",
        _run_of("bucket", "bounds", "n_buckets")
        + """
        const long long own = order[i], first = own * n_places, last = first + n_places - 1;
        for (long long b = bounds[bucket]; b < bounds[bucket + 1]; b++) {
            const I other = order[b];
            T dot = 0;
            for (long long c = 0; c < width; c++) dot += x[own * width + c] * x[other * width + c];
            bool skip = other == own || !(dot > dots[last]);
            for (long long k = first; k <= last && !skip; k++) skip = table[k] == other;
            if (skip) continue;
            long long k = last;
            for (; k > first && dots[k - 1] < dot; k--) {
                table[k] = table[k - 1];
                dots[k] = dots[k - 1];
            }
            table[k] = other;
            dots[k] = dot;
        }
        """,
    ),
    "sparse_pair_dots": Source(
        "raw I indptr, raw I indices, raw T data, raw J first, raw J second",
        "raw T dots",
        """
        long long e = indptr[first[i]], f = indptr[second[i]];
        T sum = 0;
        while (e < indptr[first[i] + 1] && f < indptr[second[i] + 1]) {
            const I u = indices[e], v = indices[f];
            if (u == v) sum += data[e] * data[f];
            e += u <= v;
            f += v <= u;
        }
        dots[i] = sum;
        """,
    ),
    "path_counts": Source(
        "raw I indptr, raw I indices, raw T data, raw J first, raw J second, int64 n_pairs",
        "raw T counts",
        """
        const long long a = first[i], b = second[i], b_start = indptr[b], b_stop = indptr[b + 1];
        T common = 0, two = 0, three = 0;
        for (long long e = indptr[a]; e < indptr[a + 1]; e++) {
            const long long u = indices[e];
            if (u == b) continue;
            long long g = indptr[u];
            for (long long f = b_start; f < b_stop; f++) {
                const I v = indices[f];
                if (v == u) { common += 1; two += data[e] * data[f]; }
                while (g < indptr[u + 1] && indices[g] < v) g++;
                if (g < indptr[u + 1] && indices[g] == v && v != a) three += data[e] * data[f];
            }
        }
        counts[i] = common;
        counts[n_pairs + i] = two;
        counts[2 * n_pairs + i] = three;
        """,
    ),
}

SOURCES = _BY_ENTRY | {k: s._replace(body=_ROW + s.body) for k, s in _BY_ROW.items()} | _BY_PAIR
