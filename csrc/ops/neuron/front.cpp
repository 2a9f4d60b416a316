// lif, recurrent_lif and recurrent_lif_arrays. Each has a keyword for every option of the model, so
// their schemas are made here, and one kernel reads the arguments by their names. All call
// `_neurons`.
#include "ops/common/arguments.h"
#include "ops/csr/ops.h"
#include "ops/neuron/dynamics.h"
#include "ops/neuron/events.h"

namespace spmm::ops {
namespace {

// The arguments of one call, which are the last on the stack.
class Keywords {
 public:
  Keywords(const c10::FunctionSchema& schema, c10::Stack& stack)
      : arguments_(schema.arguments()), values_(torch::jit::last(stack, arguments_.size())) {}

  // None if the operator has no such argument.
  const c10::IValue& operator[](std::string_view name) const {
    static const c10::IValue none;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].name() == name) return values_[i];
    }
    return none;
  }

 private:
  const std::vector<c10::Argument>& arguments_;
  at::ArrayRef<c10::IValue> values_;
};

struct NamedParameters {
  NamedParameters(const char* op, const Keywords& given) {
    std::string of_numbers;
    for (const neuron::ParameterInfo& info : neuron::kParameterTable) {
      const c10::IValue& value = given[info.name];
      if (value.isNone() && info.name != "beta" && info.name != "threshold") continue;
      TORCH_CHECK(value.isTensor() || (value.isScalar() && !value.isComplexDouble()), op,
                  ": expected ", info.name, " to be a number or a tensor, but got ",
                  value.tagKind());
      (value.isTensor() ? names : of_numbers).append(info.name).push_back(' ');
      value.isTensor() ? tensors.push_back(value.toTensor())
                       : numbers.push_back(value.toScalar().toDouble());
    }
    names += of_numbers;
    names.pop_back();
  }

  std::string names;
  std::vector<Tensor> tensors;
  std::vector<double> numbers;
};

std::vector<Tensor> weight_arrays(const Keywords& given) {
  if (given["crow"].isTensor()) {
    return {given["crow"].toTensor(), given["col"].toTensor(), given["values"].toTensor()};
  }
  if (given["weight"].isNone()) return {};
  const Tensor& weight = given["weight"].toTensor();
  if (weight.layout() == at::kStrided) return {weight};
  check_matrix(kRecurrentLif, {"weight", weight});
  TORCH_CHECK(weight.sym_size(0) == weight.sym_size(1), kRecurrentLif,
              ": expected weight to be square, but got shape ", weight.sym_sizes());
  const CsrArrays a = unpack_csr(kRecurrentLif, "weight", weight);
  return {a.crow, a.col, a.values};
}

// Under autocast the weights follow x, which the layer before has cast. Membranes are never cast.
void follow_autocast(const Tensor& x, Tensor& values) {
  const c10::DeviceType device = x.device().type();
  if ((x.is_cpu() || x.is_cuda()) && at::autocast::is_autocast_enabled(device) &&
      at::autocast::is_eligible(values, device) && at::autocast::is_eligible(x, device)) {
    values = values.to(x.scalar_type());
  }
}

// Gives the longest delay. Those of each entry join the weight's arrays.
int64_t take_delay(const Keywords& given, std::vector<Tensor>& weight) {
  const c10::IValue &delay = given["delay"], &longest = given["max_delay"];
  if (!delay.isTensor()) {
    TORCH_CHECK(delay.isNone() || delay.isInt() || delay.isSymInt(), kRecurrentLif,
                ": expected delay to be a whole number of steps or a tensor, but got ", delay);
    TORCH_CHECK(longest.isNone(), kRecurrentLif,
                ": expected max_delay only beside a tensor of delays");
    return delay.isNone() ? 1 : delay.toScalar().toLong();
  }
  TORCH_CHECK(weight.size() == 3, kRecurrentLif,
              ": expected a CSR weight beside a tensor of delays, which has one for each entry");
  TORCH_CHECK(
      !longest.isNone(), kRecurrentLif,
      ": expected max_delay beside a tensor of delays, as the size of the state depends on it");
  weight.push_back(delay.toTensor());
  return longest.toInt();
}

std::vector<Tensor> results_of(const Keywords& given) {
  std::vector<Tensor> weight = weight_arrays(given);
  const char* op = weight.empty() ? kLif : kRecurrentLif;
  const NeuronInput input(op, given["x"].toTensor());
  if (!weight.empty()) follow_autocast(input.dense, weight.back());
  const int64_t delay = take_delay(given, weight);
  const NamedParameters p(op, given);
  const std::string_view timing = given["timing"].toStringView();

  const bool counts = given["counts"].toBool(), events = given["events"].toBool();
  const bool readout = given["readout"].toBool(), trace = given["trace"].toBool();
  TORCH_CHECK(counts + events + readout <= 1, op,
              ": expected at most one of counts, events and readout");
  TORCH_CHECK(!trace || !(events || readout), op, ": expected no trace beside events or a readout");
  std::vector<Tensor> state;
  if (!given["state"].isNone()) state = given["state"].toTensorVector();
  // The list that a call with a trace returned can be passed back whole.
  if (trace && std::ssize(state) == count_variables(p.names, timing) + !weight.empty() + 1) {
    state.pop_back();
  }

  const char* output = counts ? "counts" : events ? "flags" : readout ? "membranes" : "spikes";
  const auto run = [&](const NeuronInput& part, at::TensorList from) {
    return Neurons::call(part.dense, from, p.names, p.tensors, p.numbers,
                         given["reset"].toStringView(), timing, given["inclusive"].toBool(),
                         part.events, weight, delay, output, trace ? 1 : 0);
  };
  return events ? run_for_events(input, state, run) : run(input, state);
}

void front(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::vector<Tensor> results = results_of({op.schema(), *stack});
  torch::jit::drop(*stack, op.schema().arguments().size());
  torch::jit::push(*stack, results[0], std::vector<Tensor>(results.begin() + 1, results.end()));
}

void define(torch::Library& m, std::string_view name, std::string_view weight) {
  std::string options;
  for (int i = neuron::kFirstOption; i < neuron::kParameters; ++i) {
    options += c10::str(", Any? ", neuron::kParameterTable[i].name, "=None");
  }
  if (!weight.empty()) options += ", Any? delay=None, int? max_delay=None";
  const auto overload = [&](const char* suffix, const char* beta, const char* threshold) {
    const std::string schema = c10::str(
        name, suffix, "(Tensor x, ", weight, beta, " beta, ", threshold,
        " threshold, Tensor[]? state=None, *, Tensor? bias=None, float alpha=1, float offset=0, "
        "float v_reset=0, str reset=\"subtract\", str timing=\"delayed\", bool inclusive=False, "
        "bool counts=False, bool events=False, bool readout=False, bool trace=False",
        options, ") -> (Tensor, Tensor[])");
    m.def(schema.c_str(),
          torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd,
                          torch::CppFunction::makeFromBoxedFunction<front>()),
          {at::Tag::pt2_compliant_tag});
  };
  // PyTorch tries overloads in turn, and each miss costs more than a call. So the first takes all,
  // and the others are for the programs that name them.
  overload(".any", "Any", "Any");
  overload("", "Tensor", "Tensor");
  overload(".Tensor_float", "Tensor", "float");
  overload(".float_Tensor", "float", "Tensor");
  overload(".float", "float", "float");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  define(m, "lif", "");
  define(m, "recurrent_lif", "Tensor weight, ");
  define(m, "recurrent_lif_arrays", "Tensor crow, Tensor col, Tensor values, ");
}

}  // namespace spmm::ops
