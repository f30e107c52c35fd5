#include "device/vulkan/glslang/module.h"

#include <cstring>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

namespace {

struct Includer : glslang::TShader::Includer {
    const kerf_glsl_job &job;

    explicit Includer(const kerf_glsl_job &given) : job(given) {}

    IncludeResult *includeLocal(const char *name, const char *, size_t) override {
        const char *text = job.find(name);
        return text ? new IncludeResult(name, text, strlen(text), nullptr) : nullptr;
    }

    void releaseInclude(IncludeResult *result) override { delete result; }
};

// The device's own limits are checked as it opens.
TBuiltInResource compute_limits() {
    TBuiltInResource resources = {};
    resources.maxComputeWorkGroupSizeX = resources.maxComputeWorkGroupSizeY = resources.maxComputeWorkGroupSizeZ = 1024;
    resources.maxDrawBuffers = 1;
    resources.limits = {true, true, true, true, true, true, true, true, true};
    return resources;
}

// Nothing is optimized, which might not keep the bits. Every driver does that for itself.
void compile(const kerf_glsl_job &job) {
    static const bool is_initialized = glslang::InitializeProcess();
    const auto messages = EShMessages(EShMsgSpvRules | EShMsgVulkanRules);
    const auto fail = [&](const char *log) { job.take(job.user, log, strlen(log), false); };
    const TBuiltInResource resources = compute_limits();
    if (!is_initialized) return fail("it could not start");
    Includer includer(job);
    glslang::TShader shader(EShLangCompute);
    shader.setStrings(&job.source, 1);
    shader.setPreamble("#extension GL_GOOGLE_include_directive : require\n");
    shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
    shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
    shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
    if (!shader.parse(&resources, 450, false, messages, includer)) return fail(shader.getInfoLog());
    glslang::TProgram program;
    program.addShader(&shader);
    if (!program.link(messages)) return fail(program.getInfoLog());
    std::vector<unsigned> words;
    glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
    job.take(job.user, words.data(), words.size() * sizeof words[0], true);
}

} // namespace

extern "C" __attribute__((visibility("default"))) bool kerf_glsl_compile_1(const kerf_glsl_job *job) {
    try {
        compile(*job);
        return true;
    } catch (const std::bad_alloc &) {
        return false;
    }
}
