// Runs one layer on Arm NN's CpuRef backend.
//
// Standard input holds the layer's name, and then any number of these lines:
//   field NAME VALUE...
//   input|constant|output NAME TYPE OFFSET AXIS RANK SIZE... COUNT SCALE...
// A tensor's line is followed by its bytes. Standard output gets the outputs' bytes.
// The only argument is the directory that holds the backend.

#include <algorithm>
#include <armnn/ArmNN.hpp>
#include <deque>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

using namespace armnn;
using std::string;
using std::vector;

struct Stored {
  TensorInfo info;
  vector<char> bytes;
};

std::map<string, vector<string>> fields;
std::map<string, std::deque<Stored>> tensors;  // Constants point into these.
std::map<string, ConstTensor> constants;

float real(const string& name) { return std::stof(fields.at(name).at(0)); }
int integer(const string& name, size_t i = 0) {
  return std::stoi(fields.at(name).at(i));
}

// The enumerator whose number is the field's position among the words.
template <class Enum>
Enum choice(const string& name, const vector<string>& words) {
  auto found = std::find(words.begin(), words.end(), fields.at(name).at(0));
  if (found == words.end()) throw std::invalid_argument("unknown " + name);
  return static_cast<Enum>(found - words.begin());
}

const ConstTensor* constant(const string& name) {
  return constants.count(name) ? &constants.at(name) : nullptr;
}

Optional<ConstTensor> bias() {
  return constant("bias") ? Optional<ConstTensor>(*constant("bias")) : EmptyOptional();
}

template <class T>
vector<T> readList(std::istream& line) {
  size_t count;
  line >> count;
  vector<T> items(count);
  for (T& item : items) line >> item;
  return items;
}

Stored readTensor(std::istream& line) {
  int type, offset, axis;
  line >> type >> offset >> axis;
  auto sizes = readList<unsigned>(line);
  auto scales = readList<float>(line);
  TensorShape shape(sizes.size(), sizes.data());
  auto info = axis < 0 ? TensorInfo(shape, DataType(type), scales.at(0), offset)
                       : TensorInfo(shape, DataType(type), scales, axis);
  Stored tensor{info, vector<char>(info.GetNumBytes())};
  std::cin.read(tensor.bytes.data(), tensor.bytes.size());
  return tensor;
}

void readRequest() {
  for (string text, kind, name; std::getline(std::cin, text);) {
    std::istringstream line(text);
    line >> kind >> name;
    if (kind == "field") {
      fields[name].assign(std::istream_iterator<string>(line), {});
      continue;
    }
    const Stored& tensor = tensors[kind].emplace_back(readTensor(line));
    if (kind == "constant")
      constants[name] = ConstTensor(tensor.info, tensor.bytes.data());
  }
}

template <class Descriptor>
Descriptor laidOut() {
  Descriptor d;
  d.m_DataLayout = choice<DataLayout>("layout", {"", "NCHW", "NHWC"});
  return d;
}

template <class Descriptor>
Descriptor sliding() {
  auto d = laidOut<Descriptor>();
  d.m_StrideY = integer("stride", 0);
  d.m_StrideX = integer("stride", 1);
  d.m_PadTop = integer("padding", 0);
  d.m_PadBottom = integer("padding", 1);
  d.m_PadLeft = integer("padding", 2);
  d.m_PadRight = integer("padding", 3);
  return d;
}

template <class Descriptor>
Descriptor convolution() {
  auto d = sliding<Descriptor>();
  d.m_BiasEnabled = constant("bias");
  if constexpr (std::is_same_v<Descriptor, TransposeConvolution2dDescriptor>) {
    // 20.08 infers a wrong number of channels for a batch of more than one.
    const TensorShape& shape = tensors["output"].at(0).info.GetShape();
    d.m_OutputShapeEnabled = true;
    d.m_OutputShape = {shape[0], shape[1], shape[2], shape[3]};
  } else {
    d.m_DilationY = integer("dilation", 0);
    d.m_DilationX = integer("dilation", 1);
  }
  return d;
}

FullyConnectedDescriptor fullyConnected() {
  FullyConnectedDescriptor d;
  d.m_BiasEnabled = constant("bias");
  d.m_TransposeWeightMatrix = true;  // A row of weights for each output.
  return d;
}

Pooling2dDescriptor pooling() {
  auto d = sliding<Pooling2dDescriptor>();
  d.m_PoolType = choice<PoolingAlgorithm>("operation", {"max", "average", "l2"});
  d.m_PoolHeight = integer("window", 0);
  d.m_PoolWidth = integer("window", 1);
  d.m_PaddingMethod = choice<PaddingMethod>("padding_method", {"ignore", "exclude"});
  d.m_OutputShapeRounding = choice<OutputShapeRounding>("rounding", {"floor", "ceiling"});
  return d;
}

ResizeDescriptor resize() {
  auto d = laidOut<ResizeDescriptor>();
  d.m_Method = choice<ResizeMethod>("method", {"bilinear", "nearest"});
  d.m_TargetHeight = integer("size", 0);
  d.m_TargetWidth = integer("size", 1);
  d.m_AlignCorners = integer("align_corners");
  d.m_HalfPixelCenters = integer("half_pixel_centers");
  return d;
}

SoftmaxDescriptor softmax() {
  SoftmaxDescriptor d;
  d.m_Beta = real("beta");
  d.m_Axis = integer("axis");
  return d;
}

ActivationDescriptor activation() {
  ActivationDescriptor d;
  d.m_Function = choice<ActivationFunction>(
      "function", {"sigmoid", "tanh", "linear", "relu", "bounded_relu", "soft_relu",
                   "leaky_relu", "abs", "sqrt", "square", "elu", "hard_swish"});
  d.m_A = real("a");
  d.m_B = real("b");
  return d;
}

NormalizationDescriptor normalization() {
  auto d = laidOut<NormalizationDescriptor>();
  d.m_NormChannelType =
      choice<NormalizationAlgorithmChannel>("channels", {"across", "within"});
  d.m_NormSize = integer("size");
  d.m_Alpha = real("alpha");
  d.m_Beta = real("beta");
  d.m_K = real("k");
  return d;
}

L2NormalizationDescriptor l2Normalization() {
  auto d = laidOut<L2NormalizationDescriptor>();
  d.m_Eps = real("eps");
  return d;
}

InstanceNormalizationDescriptor instanceNormalization() {
  auto d = laidOut<InstanceNormalizationDescriptor>();
  d.m_Eps = real("eps");
  d.m_Gamma = real("gamma");
  d.m_Beta = real("beta");
  return d;
}

OriginsDescriptor concat() {
  vector<TensorShape> shapes;
  for (const Stored& x : tensors["input"]) shapes.push_back(x.info.GetShape());
  return CreateDescriptorForConcatenation(shapes.begin(), shapes.end(), integer("axis"));
}

PadDescriptor pad() {
  PadDescriptor d;
  for (size_t i = 0; i < fields.at("padding").size(); i += 2)
    d.m_PadList.emplace_back(integer("padding", i), integer("padding", i + 1));
  d.m_PadValue = real("value");
  return d;
}

template <class Descriptor>
Descriptor recurrent() {
  Descriptor d;
  d.m_CifgEnabled = !constant("input_to_input_weights");
  d.m_PeepholeEnabled = constant("cell_to_forget_weights");
  d.m_ProjectionEnabled = constant("projection_weights");
  d.m_LayerNormEnabled = constant("forget_layer_norm_weights");
  return d;
}

LstmDescriptor lstm() {
  auto d = recurrent<LstmDescriptor>();
  d.m_ActivationFunc =
      choice<uint32_t>("activation", {"none", "relu", "", "relu6", "tanh", "", "sigmoid"});
  d.m_ClippingThresCell = real("cell_clip");
  d.m_ClippingThresProj = real("projection_clip");
  return d;
}

QLstmDescriptor qLstm() {
  auto d = recurrent<QLstmDescriptor>();
  d.m_CellClip = real("cell_clip");
  d.m_ProjectionClip = real("projection_clip");
  d.m_InputIntermediateScale = real("input_intermediate_scale");
  d.m_ForgetIntermediateScale = real("forget_intermediate_scale");
  d.m_CellIntermediateScale = real("cell_intermediate_scale");
  d.m_OutputIntermediateScale = real("output_intermediate_scale");
  d.m_HiddenStateScale = real("hidden_state_scale");
  d.m_HiddenStateZeroPoint = integer("hidden_state_zero_point");
  return d;
}

LstmInputParams lstmWeights() {
  LstmInputParams p;
  p.m_InputToInputWeights = constant("input_to_input_weights");
  p.m_InputToForgetWeights = constant("input_to_forget_weights");
  p.m_InputToCellWeights = constant("input_to_cell_weights");
  p.m_InputToOutputWeights = constant("input_to_output_weights");
  p.m_RecurrentToInputWeights = constant("recurrent_to_input_weights");
  p.m_RecurrentToForgetWeights = constant("recurrent_to_forget_weights");
  p.m_RecurrentToCellWeights = constant("recurrent_to_cell_weights");
  p.m_RecurrentToOutputWeights = constant("recurrent_to_output_weights");
  p.m_CellToInputWeights = constant("cell_to_input_weights");
  p.m_CellToForgetWeights = constant("cell_to_forget_weights");
  p.m_CellToOutputWeights = constant("cell_to_output_weights");
  p.m_InputGateBias = constant("input_bias");
  p.m_ForgetGateBias = constant("forget_bias");
  p.m_CellBias = constant("cell_bias");
  p.m_OutputGateBias = constant("output_bias");
  p.m_ProjectionWeights = constant("projection_weights");
  p.m_ProjectionBias = constant("projection_bias");
  p.m_InputLayerNormWeights = constant("input_layer_norm_weights");
  p.m_ForgetLayerNormWeights = constant("forget_layer_norm_weights");
  p.m_CellLayerNormWeights = constant("cell_layer_norm_weights");
  p.m_OutputLayerNormWeights = constant("output_layer_norm_weights");
  return p;
}

IConnectableLayer* addLayer(INetwork& net, const string& name) {
  const ConstTensor* weights = constant("weights");
  if (name == "Convolution2d")
    return net.AddConvolution2dLayer(convolution<Convolution2dDescriptor>(), *weights,
                                     bias());
  if (name == "DepthwiseConvolution2d")
    return net.AddDepthwiseConvolution2dLayer(
        convolution<DepthwiseConvolution2dDescriptor>(), *weights, bias());
  if (name == "TransposeConvolution2d")
    return net.AddTransposeConvolution2dLayer(
        convolution<TransposeConvolution2dDescriptor>(), *weights, bias());
  if (name == "FullyConnected")
    return net.AddFullyConnectedLayer(fullyConnected(), *weights, bias());
  if (name == "Pooling2d") return net.AddPooling2dLayer(pooling());
  if (name == "Resize") return net.AddResizeLayer(resize());
  if (name == "Softmax") return net.AddSoftmaxLayer(softmax());
  if (name == "LogSoftmax") return net.AddLogSoftmaxLayer(softmax());
  if (name == "Addition") return net.AddAdditionLayer();
  if (name == "Subtraction") return net.AddSubtractionLayer();
  if (name == "Multiplication") return net.AddMultiplicationLayer();
  if (name == "Division") return net.AddDivisionLayer();
  if (name == "Maximum") return net.AddMaximumLayer();
  if (name == "Minimum") return net.AddMinimumLayer();
  if (name == "Activation") return net.AddActivationLayer(activation());
  if (name == "ElementwiseUnary")
    return net.AddElementwiseUnaryLayer(
        choice<UnaryOperation>("operation", {"abs", "exp", "sqrt", "rsqrt", "neg"}));
  if (name == "Normalization") return net.AddNormalizationLayer(normalization());
  if (name == "L2Normalization") return net.AddL2NormalizationLayer(l2Normalization());
  if (name == "InstanceNormalization")
    return net.AddInstanceNormalizationLayer(instanceNormalization());
  if (name == "Concat") return net.AddConcatLayer(concat());
  if (name == "Pad") return net.AddPadLayer(pad());
  if (name == "Lstm") return net.AddLstmLayer(lstm(), lstmWeights());
  if (name == "QLstm") return net.AddQLstmLayer(qLstm(), lstmWeights());
  throw std::invalid_argument("unknown layer " + name);
}

void connect(INetwork& net, IConnectableLayer& layer, InputTensors& inputs,
             OutputTensors& outputs) {
  for (Stored& x : tensors["input"]) {
    int id = inputs.size();
    IOutputSlot& slot = net.AddInputLayer(id)->GetOutputSlot(0);
    slot.SetTensorInfo(x.info);
    slot.Connect(layer.GetInputSlot(id));
    inputs.emplace_back(id, ConstTensor(x.info, x.bytes.data()));
  }
  for (Stored& y : tensors["output"]) {
    int id = outputs.size();
    IOutputSlot& slot = layer.GetOutputSlot(id);
    slot.SetTensorInfo(y.info);
    slot.Connect(net.AddOutputLayer(id)->GetInputSlot(0));
    outputs.emplace_back(id, Tensor(y.info, y.bytes.data()));
  }
}

int main(int, char** argv) {
  string name, error;
  std::getline(std::cin, name);
  readRequest();

  INetworkPtr net = INetwork::Create();
  InputTensors inputs;
  OutputTensors outputs;
  connect(*net, *addLayer(*net, name), inputs, outputs);

  IRuntime::CreationOptions options;
  options.m_DynamicBackendsPath = argv[1];
  IRuntimePtr runtime = IRuntime::Create(options);
  NetworkId id;
  auto optimized = Optimize(*net, {Compute::CpuRef}, runtime->GetDeviceSpec());
  if (runtime->LoadNetwork(id, std::move(optimized), error) != Status::Success ||
      runtime->EnqueueWorkload(id, inputs, outputs) != Status::Success)
    throw std::runtime_error(name + " failed: " + error);
  for (Stored& y : tensors["output"]) std::cout.write(y.bytes.data(), y.bytes.size());
}
