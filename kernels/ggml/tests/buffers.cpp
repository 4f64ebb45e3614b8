// The buffer type as any program may use it.

#include <algorithm>
#include <thread>

#include "graph.h"

namespace {

Bytes contents_of(const ggml_tensor *tensor) {
    Bytes bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    return bytes;
}

void any_bytes_can_be_written_and_read_back(ggml_backend_buffer_type_t type, bool packed) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *tensor = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q2_K, 512, 70);
    ggml_tensor *row = ggml_view_1d(context.get(), tensor, 512, 5 * tensor->nb[1]);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type));
    if (packed) {
        Graph graph;
        ggml_tensor *product = ggml_mul_mat(graph.context(), tensor, graph.input(512));
        graph.load(type);
        CHECK(compute(product) == Floats(70, 0));
    }
    CHECK(contents_of(tensor) == Bytes(ggml_nbytes(tensor), 0));

    Bytes expected = Graph().blocks(tensor->type, ggml_nelements(tensor));
    for (size_t done = 0, piece = 1; done < expected.size(); done += piece, piece += 97) {
        ggml_backend_tensor_set(tensor, &expected[done], done, std::min(piece, expected.size() - done));
    }
    ggml_backend_tensor_memset(row, 7, 3, 100);
    std::fill_n(&expected[row->view_offs + 3], 100, 7);
    CHECK(contents_of(tensor) == expected);
    CHECK(contents_of(row) == Bytes(&expected[row->view_offs], &expected[row->view_offs + row->nb[1]]));
    ggml_backend_buffer_clear(buffer.get(), 9);
    CHECK(contents_of(tensor) == Bytes(expected.size(), 9));

    ggml_tensor *write =
        ggml_cpy(context.get(), ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 512, 70), tensor);
    CHECK(!ggml_backend_dev_supports_op(cpu_device(), write));
}

// One context multiplies all along, while another makes the weights grow a second copy.
void contexts_share_weights(ggml_backend_buffer_type_t type) {
    Graph graph;
    ggml_tensor *weights = graph.weights(GGML_TYPE_Q2_K, 256, 40);
    ggml_tensor *product = ggml_mul_mat(graph.context(), weights, graph.input(256, 2));
    ggml_tensor *cast = ggml_cast(graph.context(), weights, GGML_TYPE_F32);
    graph.load(type);
    const Floats expected = compute(product, 1);
    std::thread other([&] { CHECK(std::isfinite(compute(cast, 1).back())); });
    for (int turn = 0; turn < 20; turn++) CHECK(compute(product, 1) == expected);
    other.join();
    CHECK(graph.is_read_by_ggml() && compute(product, 1) == expected);

    // New weights reach both copies.
    ggml_backend_tensor_memset(weights, 0, 0, ggml_nbytes(weights));
    CHECK(compute(product, 1).back() == 0 && compute(cast, 1).back() == 0);
}

// Packing them would have been a second copy, so the first graph decides that ggml keeps them.
void large_weights_that_are_viewed_are_not_packed(ggml_backend_buffer_type_t type) {
    Floats results[2];
    for (const bool ours : {false, true}) {
        Graph graph;
        ggml_context *context = graph.context();
        ggml_tensor *weights = graph.weights(GGML_TYPE_Q8_0, 512, 1024), *input = graph.input(512);
        ggml_tensor *half = ggml_view_2d(context, weights, 512, 512, weights->nb[1], 512 * weights->nb[1]);
        ggml_tensor *both = ggml_concat(context, ggml_mul_mat(context, weights, input),
                                        ggml_mul_mat(context, half, input), 0);
        graph.load(ours ? type : ggml_backend_cpu_buffer_type());
        results[ours] = compute(both);
        CHECK(half->data == static_cast<char *>(weights->data) + half->view_offs);
    }
    CHECK(results[0] == results[1]);
}

}  // namespace

void test_buffers(ggml_backend_buffer_type_t type) {
    for (const bool packed : {false, true}) any_bytes_can_be_written_and_read_back(type, packed);
    contexts_share_weights(type);
    large_weights_that_are_viewed_are_not_packed(type);
}
