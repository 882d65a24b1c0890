# What `compileci blame` tries, each in a new process. An entry is tried when the failure lies in
# one of its `layers`. `how` is what a user would write; the other keys are how it is done here:
#   compile    arguments that replace those of every torch.compile
#   settings   values by dotted name below `torch`
#   env        environment variables
#   fuser      false turns TorchScript's fuser off
switches:
  - name: static shapes
    how: torch.compile(..., dynamic=False)
    layers: &compilers [dynamo, AOTAutograd, decompositions, inductor]
    compile: {dynamic: false}

  - name: dynamic shapes
    how: torch.compile(..., dynamic=True)
    layers: *compilers
    compile: {dynamic: true}

  - name: float specialisation
    how: torch._dynamo.config.specialize_float = True
    layers: *compilers
    settings: {_dynamo.config.specialize_float: true}

  - name: FX graph cache off
    how: TORCHINDUCTOR_FX_GRAPH_CACHE=0
    layers: [inductor]
    env: {TORCHINDUCTOR_FX_GRAPH_CACHE: "0"}

  - name: AOTAutograd graph cache off
    how: TORCHINDUCTOR_AUTOGRAD_CACHE=0
    layers: [AOTAutograd, decompositions, inductor]
    env: {TORCHINDUCTOR_AUTOGRAD_CACHE: "0"}

  - name: no vector code from inductor
    how: torch._inductor.config.cpp.simdlen = 1
    layers: [inductor]
    settings: {_inductor.config.cpp.simdlen: 1}

  - name: no vector instructions at all
    how: ATEN_CPU_CAPABILITY=default
    layers: [eager, dynamo, AOTAutograd, decompositions, inductor, TorchScript, export]
    env: {ATEN_CPU_CAPABILITY: default}

  - name: TorchScript fuser off
    how: with torch.jit.fuser("none")
    layers: [eager, TorchScript]
    torch: "<2.16"
    fuser: false
