site_name: constrain
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: "*.py"
not_in_nav: examples/
validation: { omitted_files: warn, unrecognized_links: warn, absolute_links: warn, anchors: warn }
theme: { name: material, font: false, features: [content.code.copy, navigation.footer, navigation.tabs] }
markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_submodules: false
            separate_signature: true
            show_signature_annotations: true
            # The library calls these on its own objects.
            filters: ["!^_", "!^(start|decode_many|denoise|distribution|draw|pick|step)$"]
            merge_init_into_class: true
nav:
  - Start:
      - index.md
      - tutorial.md
      - from-outlines.md
      - from-instructor.md
      - from-engines.md
  - Guides:
      - extracting.md
      - classifying.md
      - tool-calls.md
      - writing-code.md
      - server.md
      - benchmark.md
      - own-decoder.md
      - examples.md
  - Reference:
      - Calls: [generating.md, models.md, batches.md, validating.md, extraction.md, repair.md, limits.md]
      - Commands: [command-line.md, http.md, jsonschemabench.md]
      - Constraints: [json-schema.md, python-types.md, regex.md, grammars.md, dialects.md, combining.md, tools.md]
      - Decoding: [decoders.md, speculation.md, search.md, diffusion.md, methods.md]
      - Hosts: [transformers.md, serving.md, llama-cpp.md, mlx.md, ray.md, matcher.md, tokenizers.md]
      - api.md
  - Explanations: [architecture.md, measurements.md, CONTRIBUTING.md]
