// Finds the parts of a .pt2 file, and tells other files apart.
#include "compiler/frontends/pt2/file/archive.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/frontends/pt2/subclasses.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using namespace std::string_view_literals;

[[noreturn]] void refuse(std::string_view what) {
  throw UserError(
      "the file is {}, not an exported program. Write one from the model in PyTorch:\n"
      "  torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")",
      what);
}

std::string_view describe_unzipped(std::string_view file) {
  if (file.empty()) return "empty";
  if (file.starts_with("\x80\x02\x8a\x0a\x6c\xfc")) return "a torch.save checkpoint";
  if (file.starts_with("\177ELF")) return "a compiled library or program";
  if (file.starts_with("\x93NUMPY")) return "a NumPy array";
  if (file.starts_with("GGUF")) return "a GGUF model";
  if (file.starts_with("\x1f\x8b")) return "compressed with gzip";
  if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer (run `git lfs pull`)";
  if (file.size() > 8 && file.substr(5).starts_with("\0\0\0{"sv)) return "a safetensors file of weights";
  if (file.starts_with('\x80')) return "a Python pickle";
  return "of an unknown format";
}

std::string_view describe_zipped(const Zip& zip) {
  const auto has_part = [&](std::string_view part) {
    return std::ranges::any_of(zip.names(),
                               [&](const std::string& name) { return name.find(part) != std::string::npos; });
  };
  if (has_part("data/aotinductor/")) return "an AOTInductor package";
  if (zip.folder_with("constants.pkl")) return "a TorchScript module";
  if (zip.folder_with("data.pkl")) return "a torch.save checkpoint";
  if (std::ranges::any_of(zip.names(), [](const std::string& name) { return name.ends_with(".pt2"); }))
    return "a zip archive with a .pt2 file inside (unzip it)";
  if (zip.folder_with("archive_format")) return "what a failed torch.export.save leaves behind";
  return "a zip archive of something else";
}

Bytes require_zipped(const Bytes& file) {
  if (!file.view().starts_with("PK")) refuse(describe_unzipped(file.view()));
  return file;
}

std::string choose_program(const Zip& zip, const std::string& folder) {
  constexpr std::string_view extension = ".json";
  std::vector<std::string> programs;
  for (const std::string& name : zip.names()) {
    if (!name.starts_with(folder) || !name.ends_with(extension)) continue;
    if (name.starts_with(folder + "._")) continue;  // macOS keeps a file's attributes in such a twin.
    programs.push_back(name.substr(folder.size(), name.size() - folder.size() - extension.size()));
  }
  if (programs.empty()) refuse(describe_zipped(zip));
  if (programs.size() > 1) {
    throw UserError(
        "the file holds several programs ({}). Save each to a file of its own with torch.export.save",
        fmt::join(programs, ", "));
  }
  return programs[0];
}

// Where no contiguous tensor shares a device's storage, PyTorch saves a dense copy of one of its tensors, but
// records the layouts that they had.
StoredTensor as_copied_from_device(StoredTensor tensor, const std::vector<TensorMeta>& sharers,
                                   size_t bytes) {
  bool is_copy = false, is_alone = true;
  for (const TensorMeta& meta : sharers) {
    const StridedLayout layout = meta.static_layout();
    layout.validate();
    if (layout.is_row_major()) return tensor;
    is_copy |= std::cmp_equal(layout.count() * byte_size(meta.supported_dtype()), bytes) &&
               layout != layout.compacted();
    is_alone &= layout == tensor.layout;
  }
  if (!is_copy) return tensor;
  if (!is_alone) {
    throw UserError(
        "it is one of several strided views of a tensor on a GPU, of which PyTorch saves only one. Make them "
        "contiguous before exporting");
  }
  tensor.layout = tensor.layout.compacted();
  return tensor;
}

}  // namespace

Archive::Archive(const Bytes& file) : zip_(require_zipped(file)) {
  const std::string flat_program = "serialized_exported_program.json";
  if (const auto root = zip_.folder_with("archive_format")) {
    locate_package(*root);
  } else if (const auto folder = zip_.folder_with(flat_program)) {  // Before PyTorch 2.8.
    program_entry_ = *folder + flat_program;
    samples_entry_ = *folder + "serialized_example_inputs.pt";
    weight_stems_ = {*folder + "serialized_state_dict", *folder + "serialized_constants"};
  } else {
    refuse(describe_zipped(zip_));
  }
}

void Archive::locate_package(const std::string& root) {
  const std::string name = choose_program(zip_, root + "models/");
  if (const Bytes version = zip_.read(root + "archive_version"); version.view() != "0") {
    throw UserError("the archive has version {}, and only version 0 can be read",
                    version.view().substr(0, 20));
  }
  if (zip_.has(root + "byteorder") && zip_.read(root + "byteorder").view() != "little") {
    throw UserError("the file was saved on a big-endian machine. Export it again on a little-endian one");
  }
  program_entry_ = root + "models/" + name + ".json";
  samples_entry_ = root + "data/sample_inputs/" + name + ".pt";
  weight_stems_ = {root + "data/weights/" + name, root + "data/constants/" + name};
  additions_folder_ = root + "ingot/";
  if (const std::string entry = additions_folder_ + "manifest.json"; zip_.has(entry))
    manifest_ = parse_manifest(zip_.read(entry).view());
}

std::unique_ptr<Archive> Archive::alternative(size_t number) {
  auto archive =
      std::make_unique<Archive>(zip_.read(fmt::format("{}alternative_{}", additions_folder_, number)));
  archive->manifest_ = manifest_;
  archive->first_ = this;
  archive->own_weights_ = manifest_.alternatives.at(number);
  return archive;
}

ExportedProgram Archive::program() {
  ExportedProgram program = parse_program(zip_.read(program_entry_).view());
  flatten_subclasses(program, *this);
  return program;
}

// As torchao names them in a safetensors file: "0._weight_scale".
std::string Archive::field_name(const std::string& weight, std::string_view field) {
  const size_t leaf = weight.rfind('.') + 1;
  return fmt::format("{}_{}_{}", weight.substr(0, leaf), weight.substr(leaf), field);
}

std::optional<Wrapper> Archive::wrapper(const std::string& name) {
  if (first_ != nullptr && !own_weights_.contains(name)) return first_->wrapper(name);
  index_weights();
  const auto found = pickled_.find(name);
  if (found == pickled_.end()) return std::nullopt;
  const PickledWeight whole = found->second();
  const auto wrapper = unpickle_wrapper(*whole.object);
  for (size_t i = 1; wrapper && i < wrapper->fields->items.size(); i += 2) {
    const std::string field = field_name(name, wrapper->fields->items[i - 1]->text);
    own_weights_.insert(field);
    add_pickled(field,
                [part = PickledWeight{whole.file, whole.entry, wrapper->fields->items[i]}] { return part; });
  }
  return wrapper;
}

StoredTensor Archive::weight(const std::string& name) {
  if (first_ != nullptr && !own_weights_.contains(name)) {
    StoredTensor tensor = first_->weight(name);
    const std::string shared = std::exchange(tensor.storage, "first:" + tensor.storage);
    storages_[tensor.storage] = [this, shared] { return first_->storage(shared); };
    return tensor;
  }
  index_weights();
  const auto found = weights_.find(name);
  if (found == weights_.end()) throw UserError("the file does not hold it");
  return found->second();
}

Bytes Archive::storage(const std::string& name) { return storages_.at(name)(); }

std::unique_ptr<TorchFile> Archive::samples() {
  if (!zip_.has(samples_entry_) || zip_.read(samples_entry_).size() == 0) return nullptr;
  return std::make_unique<TorchFile>(zip_.read(samples_entry_));
}

void Archive::index_weights() {
  if (std::exchange(is_indexed_, true)) return;
  for (const std::string& stem : weight_stems_) {
    index_raw(stem);
    index_pickled(stem + ".pt");
  }
}

void Archive::index_raw(const std::string& stem) {
  const std::string folder = stem.substr(0, stem.rfind('/') + 1);
  for (const std::string& config : {stem + "_weights_config.json", stem + "_constants_config.json"}) {
    if (!zip_.has(config)) continue;
    const auto sharers = std::make_shared<std::map<std::string, std::vector<TensorMeta>>>();
    for (const RawWeight& raw : parse_weight_config(zip_.read(config).view())) {
      const std::string entry = folder + raw.entry;
      if (raw.meta) (*sharers)[entry].push_back(*raw.meta);
      storages_[entry] = [this, entry] { return zip_.read(entry); };
      weights_[raw.name] = [this, raw, entry, sharers] {
        if (!raw.meta) throw UserError("it is a custom object, which is not supported");
        StoredTensor tensor{entry, raw.meta->supported_dtype(), raw.meta->static_layout()};
        tensor.layout.validate();
        if (raw.meta->device == "cpu" || tensor.layout.is_row_major()) return tensor;
        return as_copied_from_device(tensor, sharers->at(entry), zip_.read(entry).size());
      };
      if (raw.meta || !zip_.has(entry) || !zip_.read(entry).view().starts_with("PK")) continue;
      add_pickled(raw.name, [this, entry, file = std::shared_ptr<TorchFile>()]() mutable {
        if (!file) file = std::make_shared<TorchFile>(zip_.read(entry));
        return PickledWeight{file, entry, &file->root()};
      });
    }
  }
}

void Archive::index_pickled(const std::string& entry) {
  if (!zip_.has(entry) || zip_.read(entry).size() == 0) return;
  const auto file = std::make_shared<TorchFile>(zip_.read(entry));
  const std::vector<const Pickled*>& items = file->root().items;
  for (size_t i = 0; i + 1 < items.size(); i += 2)
    add_pickled(items[i]->text, [weight = PickledWeight{file, entry, items[i + 1]}] { return weight; });
}

void Archive::add_pickled(const std::string& name, std::function<PickledWeight()> read) {
  pickled_[name] = std::move(read);
  weights_[name] = [this, name] {
    const PickledWeight weight = pickled_.at(name)();
    StoredTensor tensor = unpickle_tensor(*weight.object);
    const std::string key = std::exchange(tensor.storage, weight.entry + "/" + tensor.storage);
    storages_[tensor.storage] = [file = weight.file, key] { return file->storage(key); };
    return tensor;
  };
}

}  // namespace ingot::pt2
