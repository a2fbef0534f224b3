// A driver with one graph: a kernel twice, a copy, an event, and a child graph with another kernel.
// It is compiled against the vendor's own header, so that the layouts and the numbers are theirs.
#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define API(name) hip##name
#define PICK(cuda, hip) hip
#else
#include <cuda.h>
#define API(name) cu##name
#define PICK(cuda, hip) cuda
#endif
using Status = PICK(CUresult, hipError_t);
using Graph = PICK(CUgraph, hipGraph_t);
using GraphNode = PICK(CUgraphNode, hipGraphNode_t);
using Kind = PICK(CUgraphNodeType, hipGraphNodeType);
using Function = PICK(CUfunction, hipFunction_t);

struct Kernel { const char* symbol; int registers, local, shared, blocks; };
struct Node { Kind kind; Kernel* kernel; };
struct Nodes { Node* first; size_t count; };

static Kernel scale{"_Z5scaleIfEvPT_", 40, 544, 0, 6}, triton{"softmax", 32, 0, 1024, 2};
constexpr Kind kKernel = PICK(CU_GRAPH_NODE_TYPE_KERNEL, hipGraphNodeTypeKernel);
static Node inner_nodes[] = {{kKernel, &triton}};
static Node outer_nodes[] = {{kKernel, &scale},
                             {PICK(CU_GRAPH_NODE_TYPE_MEMCPY, hipGraphNodeTypeMemcpy)},
                             {PICK(CU_GRAPH_NODE_TYPE_EVENT_RECORD, hipGraphNodeTypeEventRecord)},
                             {kKernel, &scale},
                             {PICK(CU_GRAPH_NODE_TYPE_GRAPH, hipGraphNodeTypeGraph)}};
static Nodes inner{inner_nodes, 1}, outer{outer_nodes, 5};
static char stub;  // `scale` is known by another handle, which must be looked up.

extern "C" {
int last_error;
void* the_graph() { return &outer; }

Status API(GraphGetNodes)(Graph graph, GraphNode* nodes, size_t* count) {
  *count = ((Nodes*)graph)->count;
  for (size_t at = 0; nodes && at < *count; ++at) nodes[at] = GraphNode(((Nodes*)graph)->first + at);
  return {};
}
Status API(GraphNodeGetType)(GraphNode node, Kind* kind) { return *kind = ((Node*)node)->kind, Status{}; }
Status API(GraphChildGraphNodeGetGraph)(GraphNode, Graph* graph) { return *graph = Graph(&inner), Status{}; }

Status API(FuncGetAttribute)(int* value, PICK(CUfunction_attribute, hipFunction_attribute) which, Function f) {
  const Kernel& kernel = *(Kernel*)f;
  switch (which) {
    case PICK(CU_FUNC_ATTRIBUTE_NUM_REGS, HIP_FUNC_ATTRIBUTE_NUM_REGS): *value = kernel.registers; break;
    case PICK(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES): *value = kernel.local; break;
    case PICK(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES): *value = kernel.shared; break;
    default: return Status(1);
  }
  return {};
}
Status PICK(cuOccupancyMaxActiveBlocksPerMultiprocessor, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor)(
    int* blocks, Function f, int threads, size_t dynamic) {
  *blocks = ((Kernel*)f)->blocks;
  return Status(threads != 256 || dynamic != ((Kernel*)f == &triton ? 30000u : 0u));
}

#ifdef __HIP_PLATFORM_AMD__
Status hipGraphKernelNodeGetParams(GraphNode node, hipKernelNodeParams* out) {
  const bool module = ((Node*)node)->kernel == &triton;
  *out = {dim3(128, 2, 1), nullptr, module ? (void*)&triton : &stub, dim3(7, 8, 9), nullptr, module ? 30000u : 0u};
  return {};
}
Status hipGetFuncBySymbol(Function* f, const void* symbol) {
  if (symbol != &stub) return Status(last_error = hipErrorInvalidDeviceFunction);
  return *f = Function(&scale), Status{};
}
Status hipGetLastError() { const int was = last_error; return last_error = 0, Status(was); }
const char* hipKernelNameRef(const Function f) { return ((Kernel*)f)->symbol; }
#else
Status cuGraphKernelNodeGetParams(GraphNode node, CUDA_KERNEL_NODE_PARAMS* out) {
  const bool module = ((Node*)node)->kernel == &triton;
  *out = {module ? Function(&triton) : nullptr, 7, 8, 9, 128, 2, 1, module ? 30000u : 0u, nullptr, nullptr,
          module ? nullptr : CUkernel(&stub)};
  return {};
}
Status cuKernelGetFunction(Function* f, CUkernel kernel) {
  return *f = Function(&scale), Status(kernel != CUkernel(&stub));
}
Status cuFuncGetName(const char** name, Function f) { return *name = ((Kernel*)f)->symbol, Status{}; }
#endif
}
