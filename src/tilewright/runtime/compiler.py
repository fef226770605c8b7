"""From IR to machine code."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from tilewright.ir import Function
from tilewright.isa import Isa, baseline


@cache
def target_machine(triple: str, cpu: str, features: tuple[str, ...]) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    flags = ",".join(f"+{feature}" for feature in features)
    # The code is tuned for no one CPU, so what the tests inspect is what every user gets.
    return llvm.Target.from_triple(triple).create_target_machine(cpu, flags, opt=3, jit=True)


def triple_for(isa: Isa) -> str:
    """The triple of this process, or Linux's for another architecture."""
    native = isa.architecture is baseline().architecture
    return llvm.get_process_triple() if native else f"{isa.architecture.name}-unknown-linux-gnu"


@dataclass(frozen=True)
class Compilation:
    """A module that is optimized and ready for its target."""

    module: llvm.ModuleRef
    machine: llvm.TargetMachine

    def object_code(self) -> bytes:
        return bytes(self.machine.emit_object(self.module))

    def assembly(self) -> str:
        return str(self.machine.emit_assembly(self.module))


def optimize(fn: Function, isa: Isa, triple: str | None = None) -> Compilation:
    triple = triple or triple_for(isa)
    machine = target_machine(triple, isa.architecture.baseline_cpu, isa.features + isa.architecture.hints)
    module = llvm.parse_assembly(fn.llvm_ir(machine.triple, str(machine.target_data)), llvm.create_context())
    module.verify()
    _check_intrinsics(module)
    # Generators unroll and vectorize for themselves. LLVM's full pipeline would only take longer, and
    # reassociate the sums of a tile until they spill.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_new_gvn_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return Compilation(module, machine)


def _check_intrinsics(module: llvm.ModuleRef) -> None:
    """LLVM gives attributes to each one that it knows. It would compile any other to a call of address 0."""
    for function in module.functions:
        if function.name.startswith("llvm.") and not any(function.attributes):
            raise NameError(f"LLVM has no intrinsic {function.name}")
