/* model_digest: one hash of a model's tensors, configs, tokenizer, templates and adapter. */
#include "model/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "base/thread_pool.h"
#include "checkpoint/hash.h"
#include "checkpoint/packed/packing.h"
#include "store/hashes.h"

enum {
    SMALL_MODEL_BYTES = 4 << 20, /* quicker to hash than to remember, or to start threads for */
    SAMPLES = 8,
    SAMPLE_BYTES = 256,
};

typedef struct {
    const kerf_tensor *tensor;
    size_t index;
    kerf_hash hash;
} tensor_piece;

static void hash_piece(const void *pieces, uint32_t item, uint32_t thread) {
    (void)thread;
    tensor_piece *own = (tensor_piece *)pieces + item;
    own->hash = kerf_hash_piece(own->tensor, own->index);
}

static kerf_status hash_tensors(kerf_hash *out, const kerf_checkpoint *checkpoint, uint32_t threads, kerf_error *err) {
    const kerf_tensor *tensors = checkpoint->tensors;
    size_t count = 0;
    *out = (kerf_hash){0};
    for (size_t i = 0; i < checkpoint->tensor_count; i++) count += kerf_hash_piece_count(&tensors[i]);
    if (!count) return KERF_OK;
    tensor_piece *pieces = calloc(count, sizeof *pieces), *next = pieces;
    if (!pieces) return kerf_fail_memory(err);
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        for (size_t index = 0; index < kerf_hash_piece_count(&tensors[i]); index++)
            *next++ = (tensor_piece){.tensor = &tensors[i], .index = index};
    kerf_thread_pool *pool = NULL;
    const kerf_status status = kerf_thread_pool_open(&pool, threads, true, err);
    if (status == KERF_OK) {
        kerf_thread_pool_run(pool, &(kerf_phase){.run = hash_piece, .argument = pieces, .items = (uint32_t)count}, 1,
                             NULL);
        kerf_thread_pool_close(pool);
    }
    for (size_t i = 0; i < count; i++) *out = kerf_hash_add(*out, pieces[i].hash);
    free(pieces);
    return status;
}

/* Under the digest's lock. */
static kerf_status hash_texts(kerf_model *model, kerf_error *err) {
    if (model->text_hash_count) return KERF_OK;
    kerf_hash *next = model->text_hashes;
    KERF_TRY(kerf_hash_tokenizer_arrays(next++, model->checkpoint, err));
    for (size_t i = 0; i < KERF_TEXT_FILE_COUNT; i++) {
        const kerf_mapping file = model->texts[i].file;
        if (!file.data) continue;
        KERF_TRY(kerf_hash_text(next++, kerf_text_files[i].name, (const char *)file.data, file.size, err));
        kerf_file_release(file.data, file.size);
    }
    model->text_hash_count = (size_t)(next - model->text_hashes);
    return KERF_OK;
}

static kerf_hash join_texts(kerf_hash tensors, const kerf_model *model) {
    for (size_t i = 0; i < model->text_hash_count; i++) tensors = kerf_hash_join(tensors, model->text_hashes[i]);
    return tensors;
}

static kerf_hash join_settings(kerf_hash files, const kerf_model *model) {
    kerf_hash hash = kerf_hash_join(kerf_hash_join(files, kerf_hash_configs(model->checkpoint)), model->given_template);
    if (model->image_layout) hash = kerf_hash_join(hash, model->image_layout->hash);
    return model->task.has_files ? kerf_hash_join(hash, model->task.hash) : hash;
}

/* `weights` stands for the model's checkpoint. */
static kerf_status hash_weights(kerf_hash *out, const kerf_model *model, const kerf_checkpoint *weights,
                                uint32_t threads, kerf_error *err) {
    KERF_TRY(hash_tensors(out, weights, threads, err));
    if (!model->mmproj) return KERF_OK;
    kerf_hash tower;
    KERF_TRY(hash_tensors(&tower, model->mmproj, threads, err));
    *out = kerf_hash_join(kerf_hash_join(*out, tower), kerf_hash_configs(model->mmproj));
    return KERF_OK;
}

static kerf_status hash_files(kerf_hash *out, kerf_model *model, uint32_t threads, kerf_error *err) {
    KERF_TRY(hash_weights(out, model, model->checkpoint, threads, err));
    KERF_TRY(hash_texts(model, err));
    *out = join_texts(*out, model);
    return KERF_OK;
}

/* The weights' files, the places of the text files, and then the mmproj. NULL past the last. */
static const kerf_source *source_at(const kerf_model *model, size_t i) {
    if (i < model->checkpoint->source_count) return &model->checkpoint->sources[i];
    i -= model->checkpoint->source_count;
    if (i < KERF_TEXT_FILE_COUNT) return &model->texts[i];
    i -= KERF_TEXT_FILE_COUNT;
    return model->mmproj && i < model->mmproj->source_count ? &model->mmproj->sources[i] : NULL;
}

static kerf_status check_sources(bool *intact, const kerf_model *model, kerf_error *err) {
    const kerf_source *source;
    *intact = true;
    for (size_t i = 0; (source = source_at(model, i)); i++) {
        bool same = true;
        if (source->path) KERF_TRY(kerf_source_check(&same, source, err));
        *intact &= same;
    }
    return KERF_OK;
}

static bool settle_sources(const kerf_model *model) {
    const kerf_source *source;
    for (size_t i = 0; (source = source_at(model, i)); i++)
        if (source->path && !kerf_file_settle(source->path, &source->identity)) return false;
    return true;
}

/* The key under which the store remembers the files' hash. It has samples of their bytes, since read-only images that
   are mounted in turn can give files one identity, and the tensors' files, since a shard index chooses among copies. */
static kerf_hash_label label_of(const kerf_model *model) {
    kerf_hash_label label = {0};
    const kerf_source *source;
    for (size_t i = 0; (source = source_at(model, i)); i++) {
        const kerf_mapping file = source->file;
        label.slot = kerf_mix64(kerf_mix64(label.slot ^ source->identity.device) ^ source->identity.inode);
        label.key = kerf_hash_join(label.key, XXH3_128bits(&source->identity, sizeof source->identity));
        for (size_t sample = 0; file.data && sample < SAMPLES; sample++) {
            const size_t at = file.size / SAMPLES * sample;
            label.key = kerf_hash_join(label.key, XXH3_128bits(file.data + at, KERF_MIN(file.size - at, SAMPLE_BYTES)));
        }
        if (file.data) kerf_file_release(file.data, file.size);
    }
    for (size_t i = 0; i < model->checkpoint->tensor_count; i++) {
        const kerf_tensor *tensor = &model->checkpoint->tensors[i];
        const char *file = kerf_path_name(tensor->file);
        uint64_t packing[2];
        kerf_packing_describe(packing, tensor->packing);
        const uint64_t seed = XXH3_64bits_withSeed(file, strlen(file), XXH3_64bits(packing, sizeof packing));
        label.key = kerf_hash_join(label.key, XXH3_128bits_withSeed(tensor->name, strlen(tensor->name), seed));
    }
    return label;
}

static kerf_status recall_or_hash_files(kerf_hash *out, kerf_model *model, kerf_error *err) {
    bool intact = false;
    KERF_TRY(check_sources(&intact, model, err));
    size_t bytes = 0;
    const kerf_source *source;
    for (size_t i = 0; (source = source_at(model, i)); i++) bytes += source->file.size;
    if (bytes <= SMALL_MODEL_BYTES) return hash_files(out, model, 1, err);

    const kerf_hash_label label = label_of(model);
    if (intact && kerf_hashes_get(out, label)) return KERF_OK;
    const bool settled = intact && settle_sources(model);
    KERF_TRY(hash_files(out, model, kerf_host_threads(), err));
    KERF_TRY(check_sources(&intact, model, err));
    if (settled && intact) kerf_hashes_put(label, *out);
    return KERF_OK;
}

void kerf_digest_write(char out[33], kerf_hash model, const kerf_hash *adapter) {
    const kerf_hash hash = adapter ? kerf_hash_join(model, *adapter) : model;
    snprintf(out, 33, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static kerf_status compute(kerf_model *model, kerf_error *err) {
    if (!model->checkpoint) return kerf_fail_again(err, &model->checkpoint_error);
    if (model->checkpoint->lacks_weights)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: its digest needs its weights, which were not downloaded",
                         model->info.name);
    kerf_hash hash;
    KERF_TRY(recall_or_hash_files(&hash, model, err));
    model->hash = join_settings(hash, model);
    kerf_digest_write(model->digest, model->hash, model->adapter ? &model->adapter->hash : NULL);
    return KERF_OK;
}

kerf_status kerf_model_digest(const char **out, const kerf_model *model, kerf_error *err) {
    kerf_model *own = (kerf_model *)model;
    pthread_mutex_lock(&own->digest_lock);
    const kerf_status status = *own->digest ? KERF_OK : compute(own, err);
    pthread_mutex_unlock(&own->digest_lock);
    *out = status == KERF_OK ? own->digest : NULL;
    return status;
}

kerf_status kerf_model_hash(kerf_hash *out, const kerf_model *model, kerf_error *err) {
    KERF_TRY(kerf_model_digest(&(const char *){NULL}, model, err));
    *out = model->hash;
    return KERF_OK;
}

kerf_status kerf_model_keep_text_hashes(const kerf_model *model, kerf_error *err) {
    kerf_model *own = (kerf_model *)model;
    pthread_mutex_lock(&own->digest_lock);
    kerf_status status = own->text_hash_count ? KERF_OK : check_sources(&(bool){false}, own, err);
    if (status == KERF_OK) status = hash_texts(own, err);
    pthread_mutex_unlock(&own->digest_lock);
    return status;
}

kerf_status kerf_model_hash_with(kerf_hash *out, const kerf_model *model, const kerf_checkpoint *weights,
                                 kerf_error *err) {
    size_t bytes = 0;
    for (size_t i = 0; i < weights->tensor_count; i++) bytes += weights->tensors[i].bytes;
    KERF_TRY(kerf_model_keep_text_hashes(model, err));
    KERF_TRY(hash_weights(out, model, weights, bytes <= SMALL_MODEL_BYTES ? 1 : kerf_host_threads(), err));
    *out = join_settings(join_texts(*out, model), model);
    return KERF_OK;
}
