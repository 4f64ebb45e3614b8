// The buffer type as a loader uses it.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "ggml-backend-impl.h"
#include "graph.h"

namespace {

Bytes contents_of(const ggml_tensor *tensor) {
    Bytes bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    return bytes;
}

void any_bytes_can_be_written_and_read_back(ggml_backend_buffer_type_t type) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *tensor = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q2_K, 512, 70);
    ggml_tensor *row = ggml_view_1d(context.get(), tensor, 512, 5 * tensor->nb[1]);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type));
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
    CHECK(!ggml_backend_dev_supports_op(type->device, write));
}

// One context multiplies all along, while another makes the weights grow a second copy.
void contexts_share_weights(ggml_backend_buffer_type_t type) {
    Graph graph;
    ggml_tensor *weights = graph.weights(GGML_TYPE_Q2_K, 256, 40);
    ggml_tensor *product = ggml_mul_mat(graph.context(), weights, graph.input(256, 2));
    ggml_tensor *cast = ggml_cast(graph.context(), weights, GGML_TYPE_F32);
    graph.load(type);
    const Floats expected = graph.compute(product, 1);
    std::thread other([&] { CHECK(std::isfinite(graph.compute(cast, 1).back())); });
    for (int turn = 0; turn < 20; turn++) CHECK(graph.compute(product, 1) == expected);
    other.join();
    CHECK(graph.has_second_copy() && graph.compute(product, 1) == expected);

    // New weights reach both copies.
    ggml_backend_tensor_memset(weights, 0, 0, ggml_nbytes(weights));
    CHECK(graph.compute(product, 1).back() == 0 && graph.compute(cast, 1).back() == 0);
}

// An emulator does not pass the advice on.
#ifndef LINKED
size_t resident_file_bytes() {
    size_t total = 0, resident = 0, shared = 0;
    std::ifstream("/proc/self/statm") >> total >> resident >> shared;
    return shared * sysconf(_SC_PAGESIZE);
}

void a_file_s_pages_are_released_but_private_ones_are_kept(ggml_backend_buffer_type_t type) {
    const ggml_context_ptr context = new_context();
    ggml_tensor *tensor = ggml_new_tensor_2d(context.get(), GGML_TYPE_Q8_0, 1024, 16384);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), type));
    const Bytes blocks = Graph().blocks(tensor->type, ggml_nelements(tensor));
    std::FILE *file = std::tmpfile();
    CHECK(file && std::fwrite(blocks.data(), blocks.size(), 1, file) == 1 && std::fflush(file) == 0);

    const size_t before = resident_file_bytes();
    void *shared = mmap(nullptr, blocks.size(), PROT_READ, MAP_SHARED | MAP_POPULATE, fileno(file), 0);
    CHECK(shared != MAP_FAILED && resident_file_bytes() > before + blocks.size() / 2);
    ggml_backend_tensor_set(tensor, shared, 0, blocks.size());
    CHECK(resident_file_bytes() < before + blocks.size() / 8 && contents_of(tensor) == blocks);

    auto *changed = static_cast<uint8_t *>(
        mmap(nullptr, blocks.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0));
    changed[99999] ^= 1;
    mprotect(changed, blocks.size(), PROT_READ);
    ggml_backend_tensor_set(tensor, changed, 0, blocks.size());
    CHECK(changed[99999] != blocks[99999] && contents_of(tensor)[99999] == changed[99999]);
}
#endif

}  // namespace

void test_buffers(ggml_backend_buffer_type_t type) {
    any_bytes_can_be_written_and_read_back(type);
    contexts_share_weights(type);
#ifndef LINKED
    a_file_s_pages_are_released_but_private_ones_are_kept(type);
#endif
}

std::string load_a_model(ggml_backend_buffer_type_t type) {
    const ggml_context_ptr owner = new_context();
    ggml_context *context = owner.get();
    const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(type, 0));
    const auto weight = [&](const char *name, ggml_type format, int64_t rows, int64_t stacked = 1) {
        ggml_tensor *tensor = ggml_set_name(ggml_new_tensor_3d(context, format, 1024, rows, stacked), name);
        tensor->buffer = empty.get();
        return tensor;
    };
    ggml_tensor *input = ggml_new_tensor_3d(context, GGML_TYPE_F32, 1024, 2, 512);
    ggml_tensor *ids = ggml_new_tensor_2d(context, GGML_TYPE_I32, 2, 512);
    std::string taken;
    for (const ggml_tensor *sample : {
             ggml_get_rows(context, weight("embedding", GGML_TYPE_Q8_0, 1024),
                           ggml_new_tensor_1d(context, GGML_TYPE_I32, 512)),
             ggml_mul_mat(context, weight("matrix", GGML_TYPE_Q8_0, 1024), input),
             ggml_mul_mat_id(context, weight("experts", GGML_TYPE_Q8_0, 512, 4), input, ids),
             ggml_mul_mat(context, weight("floats", GGML_TYPE_F16, 512), input),
             ggml_mul_mat(context, weight("narrow", GGML_TYPE_Q8_0, 8), input),
             ggml_mul_mat(context, weight("stack", GGML_TYPE_Q8_0, 64, 512), input),
             ggml_mul(context, input, weight("norm", GGML_TYPE_F32, 1)),
         }) {
        if (ggml_backend_dev_supports_op(type->device, sample))
            taken.append(" ").append(sample->src[0]->name);
    }
    ggml_backend_buffer_free(ggml_backend_buft_alloc_buffer(type, 64));
    return taken;
}

void add_a_gpu() {
    static ggml_backend_device gpu{};
    gpu.iface.get_name = gpu.iface.get_description = [](ggml_backend_dev_t) { return "mock"; };
    gpu.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    gpu.iface.offload_op = [](ggml_backend_dev_t, const ggml_tensor *op) {
        return op->op != GGML_OP_GET_ROWS;
    };
    ggml_backend_device_register(&gpu);
}
