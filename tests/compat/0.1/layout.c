/* Written by scripts/freeze. */
#include <kerf/kerf.h>

#define NOW(type, field) ((type *)0)->field
#define THEN(type, field) ((struct old_##type *)0)->field
#define SAME(type, field) \
    _Static_assert(offsetof(type, field) == offsetof(struct old_##type, field) && \
                   __builtin_types_compatible_p(__typeof__(&NOW(type, field)), __typeof__(&THEN(type, field))), \
                   #type "." #field " has changed")
#define FIXED(type) _Static_assert(sizeof(type) == sizeof(struct old_##type), #type " may not grow")
/* A later field would lie in the padding, which an older caller need not have zeroed. */
#define ENDS_WITH(type, field) \
    _Static_assert(offsetof(type, field) + sizeof NOW(type, field) == sizeof(struct old_##type), #type " is padded")
#define HOLDS(condition) _Static_assert(condition, #condition)

struct old_kerf_cluster_options { uint32_t size; uint32_t timeout_ms; void (*on_loss)(void *user, const char *message); void *user; };
SAME(kerf_cluster_options, size); SAME(kerf_cluster_options, timeout_ms); SAME(kerf_cluster_options, on_loss); SAME(kerf_cluster_options, user);
ENDS_WITH(kerf_cluster_options, user);

struct old_kerf_forecast_options { uint32_t size; uint32_t prompt; double bandwidth; double latency; };
SAME(kerf_forecast_options, size); SAME(kerf_forecast_options, prompt); SAME(kerf_forecast_options, bandwidth); SAME(kerf_forecast_options, latency);
ENDS_WITH(kerf_forecast_options, latency);

struct old_kerf_rank_forecast { uint32_t first_layer, layers; double share; uint64_t weight_bytes, kv_bytes, scratch_bytes, memory_bytes; uint64_t sent_bytes, messages; double decode_ns; };
SAME(kerf_rank_forecast, first_layer); SAME(kerf_rank_forecast, layers); SAME(kerf_rank_forecast, share); SAME(kerf_rank_forecast, weight_bytes); SAME(kerf_rank_forecast, kv_bytes); SAME(kerf_rank_forecast, scratch_bytes); SAME(kerf_rank_forecast, memory_bytes); SAME(kerf_rank_forecast, sent_bytes); SAME(kerf_rank_forecast, messages); SAME(kerf_rank_forecast, decode_ns);

struct old_kerf_forecast { const kerf_rank_forecast *const *ranks; uint32_t rank_count, prompt; double bandwidth, latency; bool measured; double prefill_tok_s, decode_tok_s; };
SAME(kerf_forecast, ranks); SAME(kerf_forecast, rank_count); SAME(kerf_forecast, prompt); SAME(kerf_forecast, bandwidth); SAME(kerf_forecast, latency); SAME(kerf_forecast, measured); SAME(kerf_forecast, prefill_tok_s); SAME(kerf_forecast, decode_tok_s);

struct old_kerf_identity { kerf_backend backend; uint32_t index; char name[96]; char fingerprint[48]; char part[48]; uint32_t cores; struct { bool present; char pci_address[19]; uint32_t vendor; uint8_t uuid[16]; } physical; };
SAME(kerf_identity, backend); SAME(kerf_identity, index); SAME(kerf_identity, name); SAME(kerf_identity, fingerprint); SAME(kerf_identity, part); SAME(kerf_identity, cores); SAME(kerf_identity, physical.present); SAME(kerf_identity, physical.pci_address); SAME(kerf_identity, physical.vendor); SAME(kerf_identity, physical.uuid);
FIXED(kerf_identity);

struct old_kerf_pick { kerf_backend backend; uint32_t device_index; const char *kernel_source; uint64_t kernel_revision_hash; };
SAME(kerf_pick, backend); SAME(kerf_pick, device_index); SAME(kerf_pick, kernel_source); SAME(kerf_pick, kernel_revision_hash);
FIXED(kerf_pick);

struct old_kerf_engine_options { uint32_t size; uint32_t flags; const char *device; const char *isa; const char *quant; const char *kv_cache_dtype; const char *const *levers; const char *circuit_path; const char *rules_path; uint32_t threads; uint32_t chunk; uint32_t context; uint32_t max_sequences; uint64_t max_queue; uint64_t kv_bytes; kerf_log_fn log; kerf_progress_fn progress; void *user; const char *prefer; const char *bundle_path; const char *draft; uint64_t draft_length; const char *gpu_layers; const char *cpu_experts; uint64_t gpu_memory_bytes; kerf_cluster *cluster; const char *split; uint64_t ranks; uint64_t rank_bytes; };
SAME(kerf_engine_options, size); SAME(kerf_engine_options, flags); SAME(kerf_engine_options, device); SAME(kerf_engine_options, isa); SAME(kerf_engine_options, quant); SAME(kerf_engine_options, kv_cache_dtype); SAME(kerf_engine_options, levers); SAME(kerf_engine_options, circuit_path); SAME(kerf_engine_options, rules_path); SAME(kerf_engine_options, threads); SAME(kerf_engine_options, chunk); SAME(kerf_engine_options, context); SAME(kerf_engine_options, max_sequences); SAME(kerf_engine_options, max_queue); SAME(kerf_engine_options, kv_bytes); SAME(kerf_engine_options, log); SAME(kerf_engine_options, progress); SAME(kerf_engine_options, user); SAME(kerf_engine_options, prefer); SAME(kerf_engine_options, bundle_path); SAME(kerf_engine_options, draft); SAME(kerf_engine_options, draft_length); SAME(kerf_engine_options, gpu_layers); SAME(kerf_engine_options, cpu_experts); SAME(kerf_engine_options, gpu_memory_bytes); SAME(kerf_engine_options, cluster); SAME(kerf_engine_options, split); SAME(kerf_engine_options, ranks); SAME(kerf_engine_options, rank_bytes);
ENDS_WITH(kerf_engine_options, rank_bytes);

struct old_kerf_share { const kerf_identity *device; const char *name; uint32_t first_layer, layers; uint32_t expert_layers; uint32_t longest_context; uint64_t memory_bytes, weight_bytes, scratch_bytes, kv_bytes; double bandwidth, flops; };
SAME(kerf_share, device); SAME(kerf_share, name); SAME(kerf_share, first_layer); SAME(kerf_share, layers); SAME(kerf_share, expert_layers); SAME(kerf_share, longest_context); SAME(kerf_share, memory_bytes); SAME(kerf_share, weight_bytes); SAME(kerf_share, scratch_bytes); SAME(kerf_share, kv_bytes); SAME(kerf_share, bandwidth); SAME(kerf_share, flops);

struct old_kerf_engine_info { const kerf_identity *device; const char *circuit; const char *kv_cache_dtype; const char *system_fingerprint; bool reproducible; bool fits; uint32_t layers, vocabulary; uint32_t threads, chunk, max_sequences; uint32_t context; uint32_t longest_context; uint64_t memory_bytes; uint64_t weight_bytes, scratch_bytes; uint64_t kv_bytes; uint64_t kv_pool_bytes; uint64_t graph_ns, plan_ns, weights_ns; double bandwidth, flops; uint64_t state_bytes; const char *placement; const kerf_share *const *shares; size_t share_count; const char *split; uint32_t ranks; };
SAME(kerf_engine_info, device); SAME(kerf_engine_info, circuit); SAME(kerf_engine_info, kv_cache_dtype); SAME(kerf_engine_info, system_fingerprint); SAME(kerf_engine_info, reproducible); SAME(kerf_engine_info, fits); SAME(kerf_engine_info, layers); SAME(kerf_engine_info, vocabulary); SAME(kerf_engine_info, threads); SAME(kerf_engine_info, chunk); SAME(kerf_engine_info, max_sequences); SAME(kerf_engine_info, context); SAME(kerf_engine_info, longest_context); SAME(kerf_engine_info, memory_bytes); SAME(kerf_engine_info, weight_bytes); SAME(kerf_engine_info, scratch_bytes); SAME(kerf_engine_info, kv_bytes); SAME(kerf_engine_info, kv_pool_bytes); SAME(kerf_engine_info, graph_ns); SAME(kerf_engine_info, plan_ns); SAME(kerf_engine_info, weights_ns); SAME(kerf_engine_info, bandwidth); SAME(kerf_engine_info, flops); SAME(kerf_engine_info, state_bytes); SAME(kerf_engine_info, placement); SAME(kerf_engine_info, shares); SAME(kerf_engine_info, share_count); SAME(kerf_engine_info, split); SAME(kerf_engine_info, ranks);

struct old_kerf_engine_stats { uint32_t size; uint32_t running, waiting; uint32_t most_running; uint64_t kv_used_bytes; uint64_t kv_cached_bytes; uint64_t kv_touched_bytes; uint64_t submitted, refused; uint64_t finished, cancelled, failed; uint64_t prompt_tokens, cached_tokens, generated_tokens; uint64_t preemptions, evictions; uint64_t steps, rows, step_ns; uint64_t launches, copies; uint64_t drafted_tokens, accepted_tokens; };
SAME(kerf_engine_stats, size); SAME(kerf_engine_stats, running); SAME(kerf_engine_stats, waiting); SAME(kerf_engine_stats, most_running); SAME(kerf_engine_stats, kv_used_bytes); SAME(kerf_engine_stats, kv_cached_bytes); SAME(kerf_engine_stats, kv_touched_bytes); SAME(kerf_engine_stats, submitted); SAME(kerf_engine_stats, refused); SAME(kerf_engine_stats, finished); SAME(kerf_engine_stats, cancelled); SAME(kerf_engine_stats, failed); SAME(kerf_engine_stats, prompt_tokens); SAME(kerf_engine_stats, cached_tokens); SAME(kerf_engine_stats, generated_tokens); SAME(kerf_engine_stats, preemptions); SAME(kerf_engine_stats, evictions); SAME(kerf_engine_stats, steps); SAME(kerf_engine_stats, rows); SAME(kerf_engine_stats, step_ns); SAME(kerf_engine_stats, launches); SAME(kerf_engine_stats, copies); SAME(kerf_engine_stats, drafted_tokens); SAME(kerf_engine_stats, accepted_tokens);
ENDS_WITH(kerf_engine_stats, accepted_tokens);

struct old_kerf_plan_options { uint32_t size; uint32_t rows; const char *mode; const char *runs; };
SAME(kerf_plan_options, size); SAME(kerf_plan_options, rows); SAME(kerf_plan_options, mode); SAME(kerf_plan_options, runs);
ENDS_WITH(kerf_plan_options, runs);

struct old_kerf_plan_choice { const char *kernel; kerf_pick pick; double ns; bool measured; };
SAME(kerf_plan_choice, kernel); SAME(kerf_plan_choice, pick); SAME(kerf_plan_choice, ns); SAME(kerf_plan_choice, measured);

struct old_kerf_plan_launch { const char *op, *dtype; uint32_t rows, n, k; const kerf_plan_choice *chosen; const kerf_plan_choice *runner_up; uint32_t experts, top_k, kv_heads; };
SAME(kerf_plan_launch, op); SAME(kerf_plan_launch, dtype); SAME(kerf_plan_launch, rows); SAME(kerf_plan_launch, n); SAME(kerf_plan_launch, k); SAME(kerf_plan_launch, chosen); SAME(kerf_plan_launch, runner_up); SAME(kerf_plan_launch, experts); SAME(kerf_plan_launch, top_k); SAME(kerf_plan_launch, kv_heads);

struct old_kerf_plan_group { const char *rule, *file, *numerics; uint32_t line; int32_t layer; const char *nodes; const uint32_t *inputs; const kerf_plan_launch *const *picks; uint32_t input_count, pick_count; uint32_t launches, copies; uint64_t bytes, flops; double ns; const uint32_t *selectors; uint32_t share; };
SAME(kerf_plan_group, rule); SAME(kerf_plan_group, file); SAME(kerf_plan_group, numerics); SAME(kerf_plan_group, line); SAME(kerf_plan_group, layer); SAME(kerf_plan_group, nodes); SAME(kerf_plan_group, inputs); SAME(kerf_plan_group, picks); SAME(kerf_plan_group, input_count); SAME(kerf_plan_group, pick_count); SAME(kerf_plan_group, launches); SAME(kerf_plan_group, copies); SAME(kerf_plan_group, bytes); SAME(kerf_plan_group, flops); SAME(kerf_plan_group, ns); SAME(kerf_plan_group, selectors); SAME(kerf_plan_group, share);

struct old_kerf_plan_report { const char *mode; uint32_t rows, min_rows, max_rows; uint32_t launches, copies; uint32_t group_count, defaulted_count; const kerf_plan_group *const *groups; const char *const *defaulted; uint64_t digest, arena_bytes; const char *const *runs; size_t run_count; };
SAME(kerf_plan_report, mode); SAME(kerf_plan_report, rows); SAME(kerf_plan_report, min_rows); SAME(kerf_plan_report, max_rows); SAME(kerf_plan_report, launches); SAME(kerf_plan_report, copies); SAME(kerf_plan_report, group_count); SAME(kerf_plan_report, defaulted_count); SAME(kerf_plan_report, groups); SAME(kerf_plan_report, defaulted); SAME(kerf_plan_report, digest); SAME(kerf_plan_report, arena_bytes); SAME(kerf_plan_report, runs); SAME(kerf_plan_report, run_count);

struct old_kerf_check_options { uint32_t size; uint32_t plans; uint64_t seed; };
SAME(kerf_check_options, size); SAME(kerf_check_options, plans); SAME(kerf_check_options, seed);
ENDS_WITH(kerf_check_options, seed);

struct old_kerf_check_case { const char *name; kerf_case_result result; const char *logits_hash; const char *detail; };
SAME(kerf_check_case, name); SAME(kerf_check_case, result); SAME(kerf_check_case, logits_hash); SAME(kerf_check_case, detail);

struct old_kerf_check_report { bool identical; bool reproducible; const char *system_fingerprint; uint32_t prompt_tokens, reply_tokens; const kerf_check_case *const *cases; size_t case_count; };
SAME(kerf_check_report, identical); SAME(kerf_check_report, reproducible); SAME(kerf_check_report, system_fingerprint); SAME(kerf_check_report, prompt_tokens); SAME(kerf_check_report, reply_tokens); SAME(kerf_check_report, cases); SAME(kerf_check_report, case_count);

struct old_kerf_bench_options { uint32_t size; uint32_t flags; uint32_t prompt, generate; uint32_t batch; uint32_t depth; uint64_t repeats; kerf_log_fn log; kerf_progress_fn progress; void *user; uint64_t verify; };
SAME(kerf_bench_options, size); SAME(kerf_bench_options, flags); SAME(kerf_bench_options, prompt); SAME(kerf_bench_options, generate); SAME(kerf_bench_options, batch); SAME(kerf_bench_options, depth); SAME(kerf_bench_options, repeats); SAME(kerf_bench_options, log); SAME(kerf_bench_options, progress); SAME(kerf_bench_options, user); SAME(kerf_bench_options, verify);
ENDS_WITH(kerf_bench_options, verify);

struct old_kerf_bench_series { const double *samples; size_t count; double median; };
SAME(kerf_bench_series, samples); SAME(kerf_bench_series, count); SAME(kerf_bench_series, median);

struct old_kerf_bench_cost { const char *part; const char *rule; const char *nodes, *kernels; uint64_t calls, ns; double bytes, flops; double share; };
SAME(kerf_bench_cost, part); SAME(kerf_bench_cost, rule); SAME(kerf_bench_cost, nodes); SAME(kerf_bench_cost, kernels); SAME(kerf_bench_cost, calls); SAME(kerf_bench_cost, ns); SAME(kerf_bench_cost, bytes); SAME(kerf_bench_cost, flops); SAME(kerf_bench_cost, share);

struct old_kerf_bench_report { const kerf_bench_series *prefill, *decode; const kerf_bench_series *bandwidth; uint64_t step_bytes; double bandwidth_share; uint64_t peak_rss_bytes; uint64_t kv_bytes; const kerf_bench_cost *const *costs; size_t cost_count; const char *trace; size_t trace_size; const kerf_bench_series *verify_cost; };
SAME(kerf_bench_report, prefill); SAME(kerf_bench_report, decode); SAME(kerf_bench_report, bandwidth); SAME(kerf_bench_report, step_bytes); SAME(kerf_bench_report, bandwidth_share); SAME(kerf_bench_report, peak_rss_bytes); SAME(kerf_bench_report, kv_bytes); SAME(kerf_bench_report, costs); SAME(kerf_bench_report, cost_count); SAME(kerf_bench_report, trace); SAME(kerf_bench_report, trace_size); SAME(kerf_bench_report, verify_cost);

struct old_kerf_sampling { uint32_t size; uint32_t given; uint64_t seed; double temperature; int64_t top_k; double top_p; double min_p; double repetition_penalty; double presence_penalty; double frequency_penalty; };
SAME(kerf_sampling, size); SAME(kerf_sampling, given); SAME(kerf_sampling, seed); SAME(kerf_sampling, temperature); SAME(kerf_sampling, top_k); SAME(kerf_sampling, top_p); SAME(kerf_sampling, min_p); SAME(kerf_sampling, repetition_penalty); SAME(kerf_sampling, presence_penalty); SAME(kerf_sampling, frequency_penalty);
ENDS_WITH(kerf_sampling, frequency_penalty);

struct old_kerf_model_options { uint32_t size; uint32_t flags; kerf_log_fn log; kerf_progress_fn progress; void *user; };
SAME(kerf_model_options, size); SAME(kerf_model_options, flags); SAME(kerf_model_options, log); SAME(kerf_model_options, progress); SAME(kerf_model_options, user);
ENDS_WITH(kerf_model_options, user);

struct old_kerf_model_info { const char *name; const char *path; const kerf_sampling *sampling; const int32_t *end_tokens; uint32_t end_token_count; uint32_t token_count; bool has_chat_template; bool has_weights; uint64_t files_ns, tokenizer_ns; };
SAME(kerf_model_info, name); SAME(kerf_model_info, path); SAME(kerf_model_info, sampling); SAME(kerf_model_info, end_tokens); SAME(kerf_model_info, end_token_count); SAME(kerf_model_info, token_count); SAME(kerf_model_info, has_chat_template); SAME(kerf_model_info, has_weights); SAME(kerf_model_info, files_ns); SAME(kerf_model_info, tokenizer_ns);

struct old_kerf_tokens { const int32_t *ids; size_t count; const char *text; size_t text_size; };
SAME(kerf_tokens, ids); SAME(kerf_tokens, count); SAME(kerf_tokens, text); SAME(kerf_tokens, text_size);

struct old_kerf_token_value { int32_t token; float value; };
SAME(kerf_token_value, token); SAME(kerf_token_value, value);
FIXED(kerf_token_value);

struct old_kerf_request_options { uint32_t size; uint32_t flags; const int32_t *prompt; size_t prompt_count; const kerf_sampling *sampling; uint32_t max_tokens; uint32_t top_logprobs; uint32_t choice; uint32_t text_flags; const char *const *stop; size_t stop_count; const kerf_token_value *logit_bias; size_t logit_bias_count; const char *cache_salt; kerf_logits_fn on_logits; void *user; const kerf_structure *structure; };
SAME(kerf_request_options, size); SAME(kerf_request_options, flags); SAME(kerf_request_options, prompt); SAME(kerf_request_options, prompt_count); SAME(kerf_request_options, sampling); SAME(kerf_request_options, max_tokens); SAME(kerf_request_options, top_logprobs); SAME(kerf_request_options, choice); SAME(kerf_request_options, text_flags); SAME(kerf_request_options, stop); SAME(kerf_request_options, stop_count); SAME(kerf_request_options, logit_bias); SAME(kerf_request_options, logit_bias_count); SAME(kerf_request_options, cache_salt); SAME(kerf_request_options, on_logits); SAME(kerf_request_options, user); SAME(kerf_request_options, structure);
ENDS_WITH(kerf_request_options, structure);

struct old_kerf_event { kerf_event_kind kind; int32_t token; const char *text; size_t text_size; float logprob; uint32_t top_count; const kerf_token_value *top; kerf_finish finish; int32_t stop_index; uint32_t prompt_tokens, cached_tokens, generated_tokens; const char *logits_hash; uint64_t queue_ns, prompt_ns, reply_ns; uint32_t drafted_tokens, accepted_tokens; };
SAME(kerf_event, kind); SAME(kerf_event, token); SAME(kerf_event, text); SAME(kerf_event, text_size); SAME(kerf_event, logprob); SAME(kerf_event, top_count); SAME(kerf_event, top); SAME(kerf_event, finish); SAME(kerf_event, stop_index); SAME(kerf_event, prompt_tokens); SAME(kerf_event, cached_tokens); SAME(kerf_event, generated_tokens); SAME(kerf_event, logits_hash); SAME(kerf_event, queue_ns); SAME(kerf_event, prompt_ns); SAME(kerf_event, reply_ns); SAME(kerf_event, drafted_tokens); SAME(kerf_event, accepted_tokens);

struct old_kerf_error { kerf_status status; char message[508]; };
SAME(kerf_error, status); SAME(kerf_error, message);
FIXED(kerf_error);

struct old_kerf_structure_options { uint32_t size; uint32_t flags; const char *schema; size_t schema_size; const char *tools; size_t tools_size; const char *tool_name; };
SAME(kerf_structure_options, size); SAME(kerf_structure_options, flags); SAME(kerf_structure_options, schema); SAME(kerf_structure_options, schema_size); SAME(kerf_structure_options, tools); SAME(kerf_structure_options, tools_size); SAME(kerf_structure_options, tool_name);
ENDS_WITH(kerf_structure_options, tool_name);

struct old_kerf_part { kerf_part_kind kind; uint32_t call; const char *text; size_t text_size; };
SAME(kerf_part, kind); SAME(kerf_part, call); SAME(kerf_part, text); SAME(kerf_part, text_size);
FIXED(kerf_part);

struct old_kerf_tune_options { uint32_t size; uint32_t flags; double budget_s; const char *read_report; const char *write_report; };
SAME(kerf_tune_options, size); SAME(kerf_tune_options, flags); SAME(kerf_tune_options, budget_s); SAME(kerf_tune_options, read_report); SAME(kerf_tune_options, write_report);
ENDS_WITH(kerf_tune_options, write_report);

struct old_kerf_tune_gain { const char *mode; uint32_t rows; bool kept; double estimated_ns, tuned_ns; };
SAME(kerf_tune_gain, mode); SAME(kerf_tune_gain, rows); SAME(kerf_tune_gain, kept); SAME(kerf_tune_gain, estimated_ns); SAME(kerf_tune_gain, tuned_ns);

struct old_kerf_tune_report { uint32_t measured, reused, remaining; uint32_t rejected; uint32_t above_bandwidth; uint32_t threads; bool saved; double seconds; double bandwidth, flops; const kerf_tune_gain *const *gains; size_t gain_count; };
SAME(kerf_tune_report, measured); SAME(kerf_tune_report, reused); SAME(kerf_tune_report, remaining); SAME(kerf_tune_report, rejected); SAME(kerf_tune_report, above_bandwidth); SAME(kerf_tune_report, threads); SAME(kerf_tune_report, saved); SAME(kerf_tune_report, seconds); SAME(kerf_tune_report, bandwidth); SAME(kerf_tune_report, flops); SAME(kerf_tune_report, gains); SAME(kerf_tune_report, gain_count);

struct old_kerf_pick_count { const char *op, *kernel; kerf_pick pick; uint64_t exact; uint64_t nearest; uint64_t misses; };
SAME(kerf_pick_count, op); SAME(kerf_pick_count, kernel); SAME(kerf_pick_count, pick); SAME(kerf_pick_count, exact); SAME(kerf_pick_count, nearest); SAME(kerf_pick_count, misses);

struct old_kerf_telemetry { uint64_t exact, nearest, misses; const kerf_pick_count *const *kernels; size_t kernel_count; };
SAME(kerf_telemetry, exact); SAME(kerf_telemetry, nearest); SAME(kerf_telemetry, misses); SAME(kerf_telemetry, kernels); SAME(kerf_telemetry, kernel_count);

struct old_kerf_bundle_difference { const char *field; const char *bundle, *machine; };
SAME(kerf_bundle_difference, field); SAME(kerf_bundle_difference, bundle); SAME(kerf_bundle_difference, machine);

struct old_kerf_bundle_section { const char *fingerprint, *part; uint32_t cores, threads; uint64_t entries, stale_entries; uint64_t compiled_kernels; bool fits; const kerf_bundle_difference *const *differences; size_t difference_count; };
SAME(kerf_bundle_section, fingerprint); SAME(kerf_bundle_section, part); SAME(kerf_bundle_section, cores); SAME(kerf_bundle_section, threads); SAME(kerf_bundle_section, entries); SAME(kerf_bundle_section, stale_entries); SAME(kerf_bundle_section, compiled_kernels); SAME(kerf_bundle_section, fits); SAME(kerf_bundle_section, differences); SAME(kerf_bundle_section, difference_count);

struct old_kerf_bundle_report { uint32_t version; const char *const *fingerprints; size_t fingerprint_count; const kerf_bundle_section *const *sections; size_t section_count; };
SAME(kerf_bundle_report, version); SAME(kerf_bundle_report, fingerprints); SAME(kerf_bundle_report, fingerprint_count); SAME(kerf_bundle_report, sections); SAME(kerf_bundle_report, section_count);

HOLDS(KERF_RANK_LIMIT >= (64));
HOLDS(KERF_BACKEND_NONE == (0));
HOLDS(KERF_BACKEND_CPU == (1));
HOLDS(KERF_BACKEND_CUDA == (2));
HOLDS(KERF_CHUNK_LIMIT >= (8192));
HOLDS(KERF_SEQUENCE_LIMIT >= (1024));
HOLDS(KERF_QUEUE_LIMIT >= (1 << 20));
HOLDS(KERF_DRAFT_LIMIT >= (15));
HOLDS(KERF_ENGINE_NO_FUSION == (1 << 0));
HOLDS(KERF_ENGINE_NO_PREFIX_CACHE == (1 << 1));
HOLDS(KERF_ENGINE_PLAN_ONLY == (1 << 2));
HOLDS(KERF_ENGINE_STRICT_PICKS == (1 << 3));
HOLDS(KERF_CHECK_PLAN_LIMIT >= (10000));
HOLDS(KERF_CASE_IDENTICAL == (1));
HOLDS(KERF_CASE_DIFFERENT == (2));
HOLDS(KERF_CASE_SKIPPED == (3));
HOLDS(KERF_BENCH_REPEAT_LIMIT >= (1000));
HOLDS(KERF_BENCH_PROFILE == (1 << 0));
HOLDS(KERF_BENCH_TRACE == (1 << 1));
HOLDS(KERF_GIVEN_SEED == (1 << 0));
HOLDS(KERF_GIVEN_TEMPERATURE == (1 << 1));
HOLDS(KERF_GIVEN_TOP_K == (1 << 2));
HOLDS(KERF_GIVEN_TOP_P == (1 << 3));
HOLDS(KERF_GIVEN_MIN_P == (1 << 4));
HOLDS(KERF_GIVEN_REPETITION_PENALTY == (1 << 5));
HOLDS(KERF_GIVEN_PRESENCE_PENALTY == (1 << 6));
HOLDS(KERF_GIVEN_FREQUENCY_PENALTY == (1 << 7));
HOLDS(KERF_MODEL_IGNORE_SAMPLING == (1 << 0));
HOLDS(KERF_TOKENIZE_BARE == (1 << 0));
HOLDS(KERF_TOKENIZE_PLAIN == (1 << 1));
HOLDS(KERF_TEXT_KEEP_SPECIAL == (1 << 0));
HOLDS(KERF_TEXT_CONTINUES == (1 << 1));
HOLDS(KERF_TOP_LOGPROBS_LIMIT >= (128));
HOLDS(KERF_STOP_COUNT_LIMIT >= (256));
HOLDS(KERF_STOP_SIZE_LIMIT >= (4096));
HOLDS(KERF_REQUEST_IGNORE_EOS == (1 << 0));
HOLDS(KERF_REQUEST_LOGPROBS == (1 << 1));
HOLDS(KERF_REQUEST_PROMPT_LOGPROBS == (1 << 2));
HOLDS(KERF_REQUEST_LOGITS_HASH == (1 << 3));
HOLDS(KERF_REQUEST_LAST_LOGITS == (1 << 4));
HOLDS(KERF_EVENT_PROMPT == (1));
HOLDS(KERF_EVENT_TOKEN == (2));
HOLDS(KERF_EVENT_FINISH == (3));
HOLDS(KERF_FINISH_NONE == (0));
HOLDS(KERF_FINISH_STOP == (1));
HOLDS(KERF_FINISH_LENGTH == (2));
HOLDS(KERF_FINISH_CANCELLED == (3));
HOLDS(KERF_OK == (0));
HOLDS(KERF_E_ARGUMENT == (1));
HOLDS(KERF_E_MEMORY == (2));
HOLDS(KERF_E_IO == (3));
HOLDS(KERF_E_FORMAT == (4));
HOLDS(KERF_E_UNSUPPORTED == (5));
HOLDS(KERF_E_LIMIT >= (6));
HOLDS(KERF_E_NETWORK == (7));
HOLDS(KERF_E_DEVICE == (8));
HOLDS(KERF_E_CANCELLED == (9));
HOLDS(KERF_E_CONTEXT == (10));
HOLDS(KERF_E_NUMERIC == (11));
HOLDS(KERF_E_TEMPLATE == (12));
HOLDS(KERF_E_BUSY == (13));
HOLDS(KERF_LOG_DEBUG == (0));
HOLDS(KERF_LOG_INFO == (1));
HOLDS(KERF_LOG_WARNING == (2));
HOLDS(KERF_SCHEMA_SIZE_LIMIT >= (1 << 20));
HOLDS(KERF_TOOLS_SIZE_LIMIT >= (4 << 20));
HOLDS(KERF_STRUCTURE_CALL_REQUIRED == (1 << 0));
HOLDS(KERF_STRUCTURE_ONE_CALL == (1 << 1));
HOLDS(KERF_STRUCTURE_IGNORE_STRICT == (1 << 2));
HOLDS(KERF_PART_CONTENT == (1));
HOLDS(KERF_PART_REASONING == (2));
HOLDS(KERF_PART_CALL == (3));
HOLDS(KERF_PART_ARGUMENTS == (4));
HOLDS(KERF_TUNE_BUDGET_LIMIT >= (86400));
HOLDS(KERF_TUNE_AGAIN == (1 << 0));

typedef void (*kerf_logits_fn)(void *user, uint32_t position, const float *logits, uint32_t count);
typedef void (*kerf_log_fn)(void *user, kerf_log_level level, const char *message);
typedef bool (*kerf_progress_fn)(void *user, const char *task, uint64_t done, uint64_t total);
KERF_API kerf_status kerf_cluster_join(kerf_cluster **out, const kerf_cluster_options *options, kerf_error *err);
KERF_API uint32_t kerf_cluster_rank(const kerf_cluster *cluster);
KERF_API uint32_t kerf_cluster_size(const kerf_cluster *cluster);
KERF_API kerf_status kerf_cluster_follow(kerf_cluster *cluster, const char *model_name, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_cluster_leave(kerf_cluster *cluster, kerf_error *err);
KERF_API kerf_status kerf_forecast_ranks(kerf_forecast **out, const kerf_engine *engine, const kerf_forecast_options *options, kerf_error *err);
KERF_API void kerf_forecast_free(kerf_forecast *forecast);
KERF_API size_t kerf_devices(kerf_identity *out, size_t capacity);
KERF_API const char *kerf_backend_name(kerf_backend backend);
KERF_API bool kerf_identity_equal(const kerf_identity *a, const kerf_identity *b);
KERF_API uint64_t kerf_identity_hash(const kerf_identity *identity);
KERF_API bool kerf_pick_equal(kerf_pick a, kerf_pick b);
KERF_API size_t kerf_identity_print(char *out, size_t capacity, const kerf_identity *identity);
KERF_API size_t kerf_pick_print(char *out, size_t capacity, kerf_pick pick);
KERF_API kerf_status kerf_engine_open(kerf_engine **out, const kerf_model *model, const kerf_engine_options *options, kerf_error *err);
KERF_API void kerf_engine_free(kerf_engine *engine);
KERF_API const kerf_engine_info *kerf_engine_describe(const kerf_engine *engine);
KERF_API void kerf_engine_read_stats(kerf_engine_stats *out, kerf_engine *engine);
KERF_API void kerf_engine_clear_cache(kerf_engine *engine);
KERF_API kerf_status kerf_measure_peaks(double *bandwidth, double *flops, kerf_engine *engine, kerf_error *err);
KERF_API kerf_status kerf_inspect_plan(kerf_plan_report **out, const kerf_engine *engine, const kerf_plan_options *options, kerf_error *err);
KERF_API void kerf_plan_report_free(kerf_plan_report *report);
KERF_API kerf_status kerf_check(kerf_check_report **out, const kerf_model *model, const kerf_engine_options *engine_options, const kerf_check_options *options, kerf_error *err);
KERF_API void kerf_check_report_free(kerf_check_report *report);
KERF_API kerf_status kerf_bench(kerf_bench_report **out, kerf_engine *engine, const kerf_bench_options *options, kerf_error *err);
KERF_API void kerf_bench_report_free(kerf_bench_report *report);
KERF_API const char *kerf_version(void);
KERF_API kerf_status kerf_sampling_set(kerf_sampling *sampling, const char *name, double value, kerf_error *err);
KERF_API kerf_status kerf_model_open(kerf_model **out, const char *name, const kerf_model_options *options, kerf_error *err);
KERF_API void kerf_model_free(kerf_model *model);
KERF_API const kerf_model_info *kerf_model_describe(const kerf_model *model);
KERF_API kerf_status kerf_pull(char *path, size_t capacity, const char *name, const kerf_model_options *options, kerf_error *err);
KERF_API kerf_status kerf_tokenize(kerf_tokens **out, const kerf_model *model, const char *text, size_t size, uint32_t flags, kerf_error *err);
KERF_API kerf_status kerf_tokenize_chat(kerf_tokens **out, const kerf_model *model, const char *json, size_t size, int64_t now, kerf_error *err);
KERF_API kerf_status kerf_tokenize_within(kerf_tokens **out, const kerf_model *model, const char *text, size_t size, uint32_t flags, uint32_t context, kerf_error *err);
KERF_API kerf_status kerf_tokenize_chat_within(kerf_tokens **out, const kerf_model *model, const char *json, size_t size, int64_t now, uint32_t context, kerf_error *err);
KERF_API kerf_status kerf_detokenize(kerf_tokens **out, const kerf_model *model, const int32_t *ids, size_t count, uint32_t text_flags, kerf_error *err);
KERF_API void kerf_tokens_free(kerf_tokens *tokens);
KERF_API const char *kerf_token_bytes(const kerf_model *model, int32_t id, size_t *size);
KERF_API kerf_status kerf_request_submit(kerf_request **out, kerf_engine *engine, const kerf_request_options *options, kerf_error *err);
KERF_API kerf_status kerf_request_next(const kerf_event **out, kerf_request *request, int32_t timeout_ms, kerf_error *err);
KERF_API void kerf_request_cancel(kerf_request *request);
KERF_API void kerf_request_free(kerf_request *request);
KERF_API const kerf_sampling *kerf_request_sampling(const kerf_request *request);
KERF_API const char *kerf_finish_name(kerf_finish finish);
KERF_API kerf_status kerf_structure_compile(kerf_structure **out, const kerf_model *model, const kerf_structure_options *options, kerf_error *err);
KERF_API void kerf_structure_free(kerf_structure *structure);
KERF_API kerf_status kerf_parser_open(kerf_parser **out, const kerf_structure *structure, const int32_t *prompt, size_t prompt_count, kerf_error *err);
KERF_API kerf_status kerf_parser_push(const kerf_part **parts, size_t *count, kerf_parser *parser, const char *text, size_t size, kerf_finish finish, kerf_error *err);
KERF_API void kerf_parser_free(kerf_parser *parser);
KERF_API kerf_status kerf_tune(kerf_tune_report **out, const kerf_model *model, const kerf_engine_options *engine_options, const kerf_tune_options *options, kerf_error *err);
KERF_API void kerf_tune_report_free(kerf_tune_report *report);
KERF_API kerf_status kerf_read_telemetry(kerf_telemetry **out, const kerf_engine *engine, kerf_error *err);
KERF_API void kerf_telemetry_free(kerf_telemetry *telemetry);
KERF_API kerf_status kerf_bundle_compile(const kerf_model *model, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_export(const char *path, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_import(const char *const *paths, size_t count, const kerf_engine_options *options, kerf_error *err);
KERF_API kerf_status kerf_bundle_merge(const char *path, const char *const *paths, size_t count, kerf_error *err);
KERF_API kerf_status kerf_bundle_show(kerf_bundle_report **out, const char *path, const kerf_engine_options *options, kerf_error *err);
KERF_API void kerf_bundle_report_free(kerf_bundle_report *report);

/* The library must still export each. */
const void *const frozen_functions[] = {
    kerf_cluster_join,
    kerf_cluster_rank,
    kerf_cluster_size,
    kerf_cluster_follow,
    kerf_cluster_leave,
    kerf_forecast_ranks,
    kerf_forecast_free,
    kerf_devices,
    kerf_backend_name,
    kerf_identity_equal,
    kerf_identity_hash,
    kerf_pick_equal,
    kerf_identity_print,
    kerf_pick_print,
    kerf_engine_open,
    kerf_engine_free,
    kerf_engine_describe,
    kerf_engine_read_stats,
    kerf_engine_clear_cache,
    kerf_measure_peaks,
    kerf_inspect_plan,
    kerf_plan_report_free,
    kerf_check,
    kerf_check_report_free,
    kerf_bench,
    kerf_bench_report_free,
    kerf_version,
    kerf_sampling_set,
    kerf_model_open,
    kerf_model_free,
    kerf_model_describe,
    kerf_pull,
    kerf_tokenize,
    kerf_tokenize_chat,
    kerf_tokenize_within,
    kerf_tokenize_chat_within,
    kerf_detokenize,
    kerf_tokens_free,
    kerf_token_bytes,
    kerf_request_submit,
    kerf_request_next,
    kerf_request_cancel,
    kerf_request_free,
    kerf_request_sampling,
    kerf_finish_name,
    kerf_structure_compile,
    kerf_structure_free,
    kerf_parser_open,
    kerf_parser_push,
    kerf_parser_free,
    kerf_tune,
    kerf_tune_report_free,
    kerf_read_telemetry,
    kerf_telemetry_free,
    kerf_bundle_compile,
    kerf_bundle_export,
    kerf_bundle_import,
    kerf_bundle_merge,
    kerf_bundle_show,
    kerf_bundle_report_free,
};
