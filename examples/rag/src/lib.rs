//! Examples of `copilot-kit-rag`: see the `examples` folder.
