// A .pt2 file's parts, wherever its release of PyTorch puts them.
#pragma once

#include <memory>

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/frontends/pt2/file/torch_file.h"

namespace ingot::pt2 {

class Archive {
 public:
  // Anything but an exported program is a UserError that says what the file is.
  explicit Archive(const Bytes& file);

  ExportedProgram program();  // With the fields of tensor subclasses as weights of their own.
  const Manifest& manifest() const { return manifest_; }

  // One of the manifest's. It must not outlive this archive, whose weights it shares.
  std::unique_ptr<Archive> alternative(size_t number);

  // A parameter, buffer or constant, by its name in the module, and the storage that such a tensor names.
  StoredTensor weight(const std::string& name);
  Bytes storage(const std::string& name);

  // Nothing unless that weight is a tensor subclass. Its fields are then weights too, by `field_name`.
  std::optional<Wrapper> wrapper(const std::string& name);
  static std::string field_name(const std::string& weight, std::string_view field);

  // The pickled (args, kwargs) of the export example, or null.
  std::unique_ptr<TorchFile> samples();

 private:
  struct PickledWeight {
    std::shared_ptr<TorchFile> file;
    std::string entry;
    const Pickled* object;
  };

  void add_pickled(const std::string& name, std::function<PickledWeight()> read);
  void locate_package(const std::string& root);
  void index_weights();
  void index_raw(const std::string& stem);
  void index_pickled(const std::string& entry);

  Zip zip_;
  Manifest manifest_;
  Archive* first_ = nullptr;  // Of an alternative.
  std::set<std::string> own_weights_;
  std::string additions_folder_;
  std::string program_entry_;
  std::string samples_entry_;
  std::vector<std::string> weight_stems_;  // Of the entries for the weights and for the constants.

  bool is_indexed_ = false;
  std::map<std::string, std::function<StoredTensor()>> weights_;  // One that is never used may be unreadable.
  std::map<std::string, std::function<PickledWeight()>> pickled_;
  std::map<std::string, std::function<Bytes()>> storages_;
};

}  // namespace ingot::pt2
