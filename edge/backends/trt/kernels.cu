// The work around the networks. After a change, run compile-kernels to make kernels.ptx, which is what ships.
//
// Every grid is a row of whole warps, and may be longer than its work. The tests also compile this file for the
// host, where they check each __ldg against the allocations, and where the only shuffle is __shfl_down_sync.

// sampler.py packs these.
struct View {
    const unsigned char* pixels;  // the source's first, BGR
    int pitch;                    // bytes from one of the picture's rows to the next
    int factor;                   // the source is read as cells, each the mean of factor x factor pixels
    int columns, rows;            // of cells
    int taps;                     // a drawn pixel is the mean of taps x taps bilinear samples
    int clamps;                   // whether the source's edge repeats; else black lies around it
    int left, top, right, bottom; // the part of the image that is not black
    float matrix[6];              // from the image's pixels to the source's cells
};

__device__ inline int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline void add_cell(const View& view, int column, int row, float weight, float* sums) {
    if (column < 0 || column >= view.columns || row < 0 || row >= view.rows) return;
    int blue = 0, green = 0, red = 0;
#pragma unroll 1
    for (int down = 0; down < view.factor; down++) {
        const unsigned char* pixel = view.pixels + (row * view.factor + down) * view.pitch + column * view.factor * 3;
#pragma unroll 1
        for (int across = 0; across < view.factor; across++, pixel += 3) {
            blue += __ldg(pixel);
            green += __ldg(pixel + 1);
            red += __ldg(pixel + 2);
        }
    }
    sums[0] += weight * blue;
    sums[1] += weight * green;
    sums[2] += weight * red;
}

__device__ inline void add_sample(const View& view, float x, float y, float* sums) {
    float u = view.matrix[0] * x + view.matrix[1] * y + view.matrix[2];
    float v = view.matrix[3] * x + view.matrix[4] * y + view.matrix[5];
    if (view.clamps) {
        u = fminf(fmaxf(u, 0.0f), view.columns - 1);
        v = fminf(fmaxf(v, 0.0f), view.rows - 1);
    }
    if (!(u > -1 && u < view.columns && v > -1 && v < view.rows)) return;  // a NaN ends here too
    int column = floorf(u), row = floorf(v);
    float across = u - column, down = v - row;
    add_cell(view, column, row, (1 - across) * (1 - down), sums);
    add_cell(view, column + 1, row, across * (1 - down), sums);
    add_cell(view, column, row + 1, (1 - across) * down, sums);
    add_cell(view, column + 1, row + 1, across * down, sums);
}

// A thread for each pixel of `count` images.
extern "C" __global__ void draw_views(
    const View* __restrict__ views, unsigned char* __restrict__ images, int count, int height, int width
) {
    int index = thread_index();
    if (index >= count * height * width) return;
    const View view = views[index / (height * width)];
    int x = index % width, y = index / width % height;
    float sums[3] = {0, 0, 0}, share = 0;
    if (x >= view.left && x < view.right && y >= view.top && y < view.bottom) {
        float step = 1.0f / view.taps, first = (step - 1) / 2;
#pragma unroll 1
        for (int tap = 0; tap < view.taps * view.taps; tap++)
            add_sample(view, x + first + tap % view.taps * step, y + first + tap / view.taps * step, sums);
        share = step * step / (view.factor * view.factor);
    }
    for (int channel = 0; channel < 3; channel++) images[3 * index + channel] = fminf(sums[channel] * share + 0.5f, 255);
}

// The first half of vector x weights: a thread for each column of each slice of `depth` rows.
// The rows of dropped elements, which are zero, are never read.
extern "C" __global__ void multiply_slices(
    const float* __restrict__ vector, const float* __restrict__ weights, float* __restrict__ parts,
    int rows, int columns, int depth
) {
    int index = thread_index(), first = index / columns * depth;
    if (first >= rows) return;
    float sum = 0;
    for (int row = first; row < min(first + depth, rows); row++) {
        float element = __ldg(vector + row);
        sum += element * (element == 0 ? 0.0f : __ldg(weights + row * columns + index % columns));
    }
    parts[index] = sum;
}

// The second half: a thread for each column. Unlike atomic adds, this gives the same sum every time.
extern "C" __global__ void add_slices(
    const float* __restrict__ parts, float* __restrict__ sums, int slices, int columns
) {
    int column = thread_index();
    if (column >= columns) return;
    float sum = 0;
    for (int slice = 0; slice < slices; slice++) sum += __ldg(parts + slice * columns + column);
    sums[column] = sum;
}

// Eight threads share a row of `quads` x 16 int8 values, so a warp reads whole 128-byte lines.
// `quads` is a multiple of 8. An absent row's scale, and so its score, is NaN.
extern "C" __global__ void score_rows(
    const int4* __restrict__ rows, const float* __restrict__ scales, const int4* __restrict__ vector,
    float* __restrict__ scores, int count, int quads, float weight, int adds
) {
    int row = thread_index() / 8, lane = thread_index() % 8, sum = 0;
    // Threads past the end stay, as the shuffles need the whole warp.
    for (int quad = lane; quad < quads && row < count; quad += 8) {
        int4 a = __ldg(rows + (long long)row * quads + quad), b = __ldg(vector + quad);
        sum = __dp4a(a.x, b.x, __dp4a(a.y, b.y, __dp4a(a.z, b.z, __dp4a(a.w, b.w, sum))));
    }
    for (int gap = 4; gap; gap /= 2) sum += __shfl_down_sync(0xffffffff, sum, gap);
    if (row < count && lane == 0) scores[row] = sum * __ldg(scales + row) * weight + (adds ? scores[row] : 0.0f);
}

// Group g holds the scores g, g + groups, g + 2 groups... A thread for each finds its highest; fmaxf passes over NaN.
extern "C" __global__ void find_peaks(
    const float* __restrict__ scores, float* __restrict__ peaks, int count, int groups
) {
    int group = thread_index();
    if (group >= groups) return;
    float peak = -INFINITY;
    for (int row = group; row < count; row += groups) peak = fmaxf(peak, __ldg(scores + row));
    peaks[group] = peak;
}

// The `wanted` highest scores lie in the `wanted` groups with the highest peaks. A thread for each group ranks its
// peak, and those that made it write a line of `picked`: the group's number, then `size` scores.
extern "C" __global__ void pick_groups(
    const float* __restrict__ scores, const float* __restrict__ peaks, float* __restrict__ picked,
    int count, int groups, int size, int wanted
) {
    int group = thread_index(), rank = 0;
    if (group >= groups) return;
    float peak = __ldg(peaks + group);
    for (int other = 0; other < groups; other++) {
        float rival = __ldg(peaks + other);
        rank += rival > peak || (rival == peak && other < group);
    }
    if (rank >= wanted) return;
    float* line = picked + rank * (size + 1);
    line[0] = group;
    for (int member = 0; member < size; member++) {
        int row = group + member * groups;
        line[1 + member] = row < count ? fmaxf(__ldg(scores + row), -INFINITY) : -INFINITY;
    }
}
