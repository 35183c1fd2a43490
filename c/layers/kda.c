// KDA and gated DeltaNet between their projections: short convolutions, the gated delta rule, and the gated output
// norm. A task is one value head over all tokens. Each token is computed the same way wherever a batch starts or ends.

#define KDA_TOKENS 32     // prepared at a time
#define STRIP (4 * LANES) // value columns of the state that are updated together

typedef struct {
  Rows out, gate;           // without data, only the state is advanced
  Rows qkv[3], decay, beta; // projections, as they come from their matrices
  const f32 *conv[3];       // [channels][taps]
  const f32 *dt_bias, *a_log, *norm;
  f32 *state;   // [heads][strips][dim][STRIP], with the value columns padded to 64
  f32 *history; // [heads][q, k, v][taps - 1][its width], the latest inputs of the convolutions
  i64 tokens, dim, value_dim, taps;
  i64 group;         // consecutive value heads that share a head of queries and keys
  i64 key_heads;     // after which the next value heads start again from the first
  i64 is_head_decay; // a head has one decay, rather than one for each key channel
  i64 is_silu_gate;  // the output's gate is SiLU, rather than a sigmoid
  i64 keeps_state;   // it and the history stay as they are; for at most KDA_TOKENS
  i64 bounded;       // whether the log-decay is bound * sigmoid(a f), or else -a softplus(f)
  f64 bound, eps;
} KdaArgs;

// out[t] = silu(sum over j of taps[j] * x[t - (taps - 1) + j]), where `history` stands before x[0].
static void convolve(f32 *out, i64 stride, const f32 *x, i64 x_stride, const f32 *weights, const f32 *history,
                     i64 tokens, i64 dim, i64 taps) {
  for (i64 t = 0; t < tokens; t++)
    for (i64 i = 0, n = dim; n > 0; i += LANES, n -= LANES) {
      vf sum = vf_splat(0);
      for (i64 j = 0, at = t - (taps - 1); j < taps; j++, at++) {
        const f32 *input = at < 0 ? history + (at + taps - 1) * dim : x + at * x_stride;
        sum = vf_fma(vf_load_n(weights + j * dim + i, n), vf_load_n(input + i, n), sum);
      }
      vf_store(out + t * stride + i, sum * vf_sigmoid(sum));
    }
}

static void move_history(f32 *history, const f32 *x, i64 x_stride, i64 tokens, i64 dim, i64 taps) {
  for (i64 j = 0, at = tokens - (taps - 1); j < taps - 1; j++, at++)
    scale_row(history + j * dim, at < 0 ? history + (j + tokens) * dim : x + at * x_stride, 1, dim);
}

// out = exp(g), the decay of each key channel
static void decay_factors(f32 *out, const KdaArgs *a, const f32 *f, i64 head) {
  f32 rate = exp_of(a->a_log[head]);
  for (i64 i = 0, n = a->dim; n > 0; i += LANES, n -= LANES) {
    i64 at = head * a->dim + i;
    vf biased;
    if (a->is_head_decay)
      biased = vf_splat(f[head] + a->dt_bias[head]);
    else
      biased = vf_load_n(f + at, n) + vf_load_n(a->dt_bias + at, n);
    if (a->bounded)
      vf_store(out + i, vf_exp((f32)a->bound * vf_sigmoid(rate * biased)));
    else
      vf_store(out + i, vf_exp(-rate * vf_softplus(biased)));
  }
}

// One token on one strip of the state M:  M = decay M;  delta = beta (v - k M);  M += k delta;  o = q M.
// It asks for the strip `next` meanwhile.
INLINE void delta_rule(f32 *o, f32 *m, const f32 *next, const f32 *q, const f32 *k, const f32 *v, const f32 *decay,
                       const f32 *decayed_k, f32 beta, i64 dim) {
  vf recalled[2][4], delta[4], sum[4];
  UNROLL
  for (int j = 0; j < 4; j++) recalled[0][j] = recalled[1][j] = sum[j] = vf_splat(0);
  for (i64 i = 0; i < dim; i += 2) { // two rows at a time hide the latency of the sums
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
      if (i + odd == dim) break;
      UNROLL
      for (int j = 0; j < 4; j++)
        recalled[odd][j] =
            vf_fma(vf_splat(decayed_k[i + odd]), vf_load(m + (i + odd) * STRIP + j * LANES), recalled[odd][j]);
    }
  }
  UNROLL
  for (int j = 0; j < 4; j++) delta[j] = beta * (vf_load(v + j * LANES) - (recalled[0][j] + recalled[1][j]));
  for (i64 i = 0; i < dim; i++, m += STRIP) {
    vf key = vf_splat(k[i]), query = vf_splat(q[i]), kept = vf_splat(decay[i]);
    prefetch_bytes((const u8 *)(next + i * STRIP), 4 * STRIP);
    UNROLL
    for (int j = 0; j < 4; j++) {
      vf cell = vf_fma(key, delta[j], kept * vf_load(m + j * LANES));
      vf_store(m + j * LANES, cell);
      sum[j] = vf_fma(query, cell, sum[j]);
    }
  }
  UNROLL
  for (int j = 0; j < 4; j++) vf_store(o + j * LANES, sum[j]);
}

// out[j][i] = weights[i][j]
static void transpose_taps(f32 *out, const f32 *weights, i64 dim, i64 taps) {
  i64 i = 0;
#if SIMD
  for (; taps == 4 && i + LANES <= dim; i += LANES) {
    vf columns[4];
    runs_to_lanes(columns, weights + 4 * i, 4);
    for (int j = 0; j < 4; j++) vf_store(out + j * dim + i, columns[j]);
  }
#endif
  for (; i < dim; i++)
    for (i64 j = 0; j < taps; j++) out[j * dim + i] = weights[i * taps + j];
}

// out = norm * unit(o) * act(gate)
static void gate_output(f32 *out, const f32 *o, const f32 *gate, const KdaArgs *a) {
  f32 inverse = inverse_rms(o, a->value_dim, a->eps);
  for (i64 i = 0, n = a->value_dim; n > 0; i += LANES, n -= LANES) {
    vf raw = vf_load_n(gate + i, n), factor = vf_sigmoid(raw);
    if (a->is_silu_gate) factor *= raw;
    vf_store_n(out + i, vf_load(o + i) * inverse * vf_load_n(a->norm + i, n) * factor, n);
  }
}

KERNEL(kda, KdaArgs) {
  i64 head = task, dim = a->dim, value_dim = a->value_dim, taps = a->taps, stride = ROUND_UP(MAX(dim, value_dim), 64);
  i64 size = 4 * KDA_TOKENS * stride, widths[3], channels[3];
  f32 *qkv[3], *weights[3], beta[KDA_TOKENS], *history = a->history + head * (taps - 1) * (2 * dim + value_dim);
  f32 *state = a->state + head * ROUND_UP(value_dim, 64) * dim;
  i64 third = ROUND_UP(4 * dim * STRIP / 3, LINE); // of the first strip, which comes during the convolutions
  f32 *decay = carve(&scratch, size), *decayed_k = carve(&scratch, size), *o = carve(&scratch, size);
  for (int part = 0; part < 3; part++) {
    widths[part] = part < 2 ? dim : value_dim;
    channels[part] = part < 2 ? head / a->group % a->key_heads * dim : head * value_dim;
    prefetch_bytes((const u8 *)(a->conv[part] + channels[part] * taps), 4 * widths[part] * taps);
  }
  prefetch_bytes((const u8 *)history, 4 * (taps - 1) * (2 * dim + value_dim));
  if (!a->is_head_decay) prefetch_bytes((const u8 *)(a->dt_bias + head * dim), 4 * dim);
  for (int part = 0; part < 3; part++) {
    qkv[part] = carve(&scratch, size);
    weights[part] = carve(&scratch, 4 * taps * widths[part]);
    transpose_taps(weights[part], a->conv[part] + channels[part] * taps, widths[part], taps);
  }

  for (i64 first = 0; first < a->tokens; first += KDA_TOKENS) {
    i64 tokens = MIN(KDA_TOKENS, a->tokens - first);
    for (int part = 0; part < 3; part++) {
      const f32 *x = ROW(a->qkv[part], first) + channels[part];
      if (first == 0) prefetch_bytes((const u8 *)state + part * third, third);
      f32 *before = history + part * (taps - 1) * dim;
      convolve(qkv[part], stride, x, a->qkv[part].stride, weights[part], before, tokens, widths[part], taps);
      if (!a->keeps_state) move_history(before, x, a->qkv[part].stride, tokens, widths[part], taps);
    }
    for (i64 t = 0; t < tokens; t++) {
      f32 *q = qkv[0] + t * stride, *k = qkv[1] + t * stride, *v = qkv[2] + t * stride;
      scale_row(q, q, 1 / square_root(dot(q, q, dim) + 1e-6f) / square_root((f32)dim), dim);
      scale_row(k, k, 1 / square_root(dot(k, k, dim) + 1e-6f), dim);
      fill_row(v + value_dim, 0, stride - value_dim);
      decay_factors(decay + t * stride, a, ROW(a->decay, first + t), head);
      for (i64 i = 0; i < dim; i += LANES)
        vf_store(decayed_k + t * stride + i, vf_load(k + i) * vf_load(decay + t * stride + i));
      beta[t] = sigmoid_of(ROW(a->beta, first + t)[head]);
    }

    for (i64 column = 0; column < value_dim; column += STRIP) {
      f32 *strip = state + column * dim;
      // The next head is probably another core's, which would have to take its lines back.
      const f32 *next = column + STRIP < value_dim ? strip + STRIP * dim : strip;
      if (a->keeps_state) {
        scale_row((f32 *)scratch, strip, 1, dim * STRIP);
        strip = (f32 *)scratch;
      }
      for (i64 t = 0, at = 0; t < tokens; t++, at += stride)
        delta_rule(o + at + column, strip, next, qkv[0] + at, qkv[1] + at, qkv[2] + at + column, decay + at,
                   decayed_k + at, beta[t], dim);
    }

    for (i64 t = 0; t < tokens && a->out.data; t++)
      gate_output(ROW(a->out, first + t) + channels[2], o + t * stride, ROW(a->gate, first + t) + channels[2], a);
  }
}
