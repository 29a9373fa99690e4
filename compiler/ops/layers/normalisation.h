// Layer, RMS, group, instance and batch normalisation of floats, and the logarithm of softmax.
#pragma once

#include <optional>

#include "compiler/graph/builder.h"

namespace ingot {

// What a norm multiplies its result by, and then adds.
struct Affine {
  std::optional<Tensor> weight = {};
  std::optional<Tensor> bias = {};
};

// The result has the input's type, and the statistics its compute type.
struct Normalised {
  Tensor result;
  Tensor mean;
  Tensor inverse_deviation;
};

// Over the axes from `first` on, which the parameters have too. An RMS norm has no mean.

Normalised layer_norm(Tensor x, int first, const Affine& affine, Expr epsilon);
Normalised rms_norm(Tensor x, int first, std::optional<Tensor> weight, Expr epsilon);

// For inputs of [batch, channels, ...], with parameters for each channel.

Normalised group_norm(Tensor x, int64_t groups, const Affine& affine, Expr epsilon);

// By given statistics, as in inference.
Tensor batch_norm(Tensor x, Tensor mean, Tensor variance, const Affine& affine, Expr epsilon);

// An input's own statistics: [channels] for a batch norm, or [batch, channels] for an instance norm.
enum class Per : uint8_t { channel, instance };
struct ChannelStatistics {
  Expr count;
  Tensor mean;
  Tensor squared_deviations;
  Tensor inverse_deviation;
};
ChannelStatistics channel_statistics(Tensor x, Per unit, Expr epsilon);
Normalised normalise_channels(Tensor x, const ChannelStatistics& statistics, const Affine& affine);

Tensor log_softmax(Tensor x, int axis);  // In the compute type.

}  // namespace ingot
