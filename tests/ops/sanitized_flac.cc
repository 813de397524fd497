// Writes the samples that the FLAC shortcut reads from each file to FILE.raw, unless it declines.
#include <fstream>

#include "audio/flac.h"

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (const auto found = asrkit::Flac::Read(asrkit::FileBytes(argv[i]))) {
      std::ofstream(std::string(argv[i]) + ".raw", std::ios::binary)
          .write(reinterpret_cast<const char*>(found->samples.data()), 4 * found->samples.size());
    }
  }
}
