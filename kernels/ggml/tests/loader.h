// A model that is offered, allocated and filled in the way and the order of llama.cpp's loader.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "graph.h"

class Model {
  public:
    explicit Model(ggml_backend_buffer_type_t type) : type(type) {}
    Model(const Model &) = delete;
    ~Model() { close(file); }

    // Offers weights of 1,024 columns for an operation. A name that was offered before is the same tensor.
    void offer(const char *name, ggml_op op, ggml_type format, int64_t rows, int64_t stacked = 1) {
        const ggml_context_ptr owner = new_context();
        ggml_context *context = owner.get();
        ggml_tensor *meta = ggml_set_name(ggml_new_tensor_3d(context, format, 1024, rows, stacked), name);
        const ggml_backend_buffer_ptr empty(type ? ggml_backend_buft_alloc_buffer(type, 0) : nullptr);
        meta->buffer = empty.get();
        const bool is_taken = type && ggml_backend_dev_supports_op(cpu_device(), use(context, op, meta, 512));
        if (weights.count(name) == 0) {
            weights[name] = ggml_set_name(ggml_dup_tensor(contexts[is_taken].get(), meta), name);
            if (is_taken) taken.append(" ").append(name);
        }
        uses.emplace_back(weights[name], op);
    }

    // Afterwards, only the part of the mapping that the CPU's own buffer uses is still there.
    void load(bool mapped, bool locked = false) {
        char path[] = "/tmp/lowbit-model.XXXXXX";
        file = mkstemp(path);
        size_t bytes = 0;
        Graph source;
        for (const auto &[name, tensor] : weights) {
            // A prime number of rows is repeated, so that no two experts are alike.
            const Bytes rows = source.blocks(tensor->type, 1024 * 37);
            places[tensor] = bytes;
            for (size_t done = 0; done < ggml_nbytes(tensor); done += rows.size()) {
                const size_t count = std::min(rows.size(), ggml_nbytes(tensor) - done);
                CHECK(write(file, rows.data(), count) == static_cast<ssize_t>(count));
            }
            bytes += ggml_nbytes(tensor);
        }
        std::FILE *reading = std::fopen(path, "rb");
        const int kind = mapped ? MAP_SHARED : MAP_PRIVATE;
        auto *start =
            static_cast<char *>(mmap(nullptr, bytes, PROT_READ, kind | MAP_POPULATE, fileno(reading), 0));
        CHECK(start != MAP_FAILED);
        for (const bool ours : {false, true}) {
            if (!ggml_get_first_tensor(contexts[ours].get())) continue;
            buffers[ours].reset(ggml_backend_alloc_ctx_tensors_from_buft(
                contexts[ours].get(), ours ? type : ggml_backend_cpu_buffer_type()));
            ggml_backend_buffer_set_usage(buffers[ours].get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        }
        for (const auto &[tensor, place] : places)
            ggml_backend_tensor_set(tensor, start + place, 0, ggml_nbytes(tensor));
        if (locked && mapped) CHECK(mlock(start, bytes) == 0);
        if (locked && !mapped) {
            CHECK(mlock(ggml_backend_buffer_get_base(buffers[0].get()),
                        ggml_backend_buffer_get_size(buffers[0].get())) == 0);
        }
        const size_t kept = mapped ? bytes / 2 / 65536 * 65536 : 0;
        mapping = {start, [=](char *it) { munmap(it, kept); }};
        if (!locked || !mapped) munmap(start + kept, bytes - kept);
        std::fclose(reading);
        unlink(path);
    }

    // The results of every use of every tensor, for some tokens.
    Floats run(int64_t tokens = 1) const {
        Floats all;
        for (const auto &[tensor, op] : uses) {
            const ggml_context_ptr context = new_context();
            ggml_tensor *result = use(context.get(), op, tensor, tokens);
            const ggml_backend_buffer_ptr memory(
                ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_cpu_buffer_type()));
            ggml_backend_buffer_clear(memory.get(), 0);
            if (ggml_tensor *input = result->src[op == GGML_OP_MUL ? 0 : 1]; input->type == GGML_TYPE_F32) {
                const Bytes values = Graph().blocks(GGML_TYPE_F32, ggml_nelements(input));
                ggml_backend_tensor_set(input, values.data(), 0, values.size());
            }
            const Floats outputs = compute(result);
            all.insert(all.end(), outputs.begin(), outputs.end());
        }
        return all;
    }

    std::map<std::string, ggml_tensor *> weights;
    // The names of those that the plug-in took, each after a space.
    std::string taken;
    // The model's file, open for writing, and where each tensor starts in it.
    int file = -1;
    std::map<ggml_tensor *, size_t> places;

  private:
    static ggml_tensor *use(ggml_context *context, ggml_op op, ggml_tensor *weights, int64_t tokens) {
        const auto floats = [&](int64_t ne1, int64_t ne2) {
            return ggml_new_tensor_3d(context, GGML_TYPE_F32, 1024, ne1, ne2);
        };
        if (op == GGML_OP_GET_ROWS)
            return ggml_get_rows(context, weights, ggml_new_tensor_1d(context, GGML_TYPE_I32, tokens));
        if (op == GGML_OP_MUL_MAT) return ggml_mul_mat(context, weights, floats(tokens, weights->ne[2]));
        if (op == GGML_OP_MUL) return ggml_mul(context, floats(tokens, 1), weights);
        return ggml_mul_mat_id(context, weights, floats(1, tokens),
                               ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, tokens));
    }

    // Null to leave all to ggml.
    ggml_backend_buffer_type_t type;
    std::shared_ptr<char> mapping;
    // The CPU's own, and the plug-in's.
    ggml_context_ptr contexts[2] = {new_context(), new_context()};
    ggml_backend_buffer_ptr buffers[2];
    std::vector<std::pair<ggml_tensor *, ggml_op>> uses;
};
