// Runs a converted model through onnxruntime's C API, on one thread, with no Python anywhere.
//
//   run_model LIBRARY MODEL RUNS OUTPUT_FILE SHAPE FILE [SHAPE FILE ...]
//
// Each input of the model, in order, is a shape such as 1x16 and a file of raw elements. The first output, which
// must be float32, is written the same way. The fastest run's time goes to the terminal.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_INPUTS = 64, MAX_RANK = 8 };

static const OrtApi *ort;
static OrtAllocator *allocator;

static void fail(const char *subject, const char *problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void check(OrtStatus *status) {
  if (status) fail("onnxruntime", ort->GetErrorMessage(status));
}

static void *data_of(OrtValue *tensor, size_t *bytes) {
  void *data;
  check(ort->GetTensorSizeInBytes(tensor, bytes));
  check(ort->GetTensorMutableData(tensor, &data));
  return data;
}

static OrtValue *read_input(OrtSession *session, size_t index, char *shape, const char *path) {
  int64_t dims[MAX_RANK];
  size_t rank = 0, bytes;
  do dims[rank++] = strtoll(shape, &shape, 10);
  while (*shape++ == 'x' && rank < MAX_RANK);

  OrtTypeInfo *info;
  const OrtTensorTypeAndShapeInfo *tensor_info;
  ONNXTensorElementDataType type;
  OrtValue *tensor;
  check(ort->SessionGetInputTypeInfo(session, index, &info));
  check(ort->CastTypeInfoToTensorInfo(info, &tensor_info));
  check(ort->GetTensorElementType(tensor_info, &type));
  check(ort->CreateTensorAsOrtValue(allocator, dims, rank, type, &tensor));
  ort->ReleaseTypeInfo(info);

  void *data = data_of(tensor, &bytes);
  FILE *file = fopen(path, "rb");
  if (!file || fread(data, 1, bytes, file) != bytes) fail(path, "missing, or too short for its shape");
  fclose(file);
  return tensor;
}

static double milliseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
  if (argc < 7 || argc % 2 == 0 || argc > 5 + 2 * MAX_INPUTS || atoi(argv[3]) < 1)
    fail("usage", "run_model LIBRARY MODEL RUNS OUTPUT_FILE SHAPE FILE [SHAPE FILE ...]");
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);

  OrtEnv *env;
  OrtSessionOptions *options;
  OrtSession *session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "run_model", &env));
  check(ort->CreateSessionOptions(&options));
  check(ort->SetIntraOpNumThreads(options, 1));
  check(ort->RegisterCustomOpsLibrary_V2(options, argv[1]));  // the one line that onnxnorm needs
  check(ort->CreateSession(env, argv[2], options, &session));
  check(ort->GetAllocatorWithDefaultOptions(&allocator));

  size_t count = (argc - 5) / 2, bytes;
  char *names[MAX_INPUTS], *output_name;
  OrtValue *inputs[MAX_INPUTS], *output = NULL;
  for (size_t i = 0; i < count; i++) {
    check(ort->SessionGetInputName(session, i, allocator, &names[i]));
    inputs[i] = read_input(session, i, argv[5 + 2 * i], argv[6 + 2 * i]);
  }
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));

  double fastest = 1e300;
  for (int runs = atoi(argv[3]); runs > 0; runs--) {
    double start = milliseconds();
    check(ort->Run(session, NULL, (const char *const *)names, (const OrtValue *const *)inputs, count,
                   (const char *const *)&output_name, 1, &output));
    double elapsed = milliseconds() - start;
    if (elapsed < fastest) fastest = elapsed;
  }
  printf("%.4f ms\n", fastest);

  void *data = data_of(output, &bytes);
  FILE *file = fopen(argv[4], "wb");
  if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) fail(argv[4], "cannot be written");
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
