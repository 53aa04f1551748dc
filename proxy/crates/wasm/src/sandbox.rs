//! One running instance and its limits. Whatever goes wrong in a call comes out as a [`Fault`].

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use awning_core::policy::{Fault, FaultKind};
use wasmtime::component::{HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Config, Engine, ResourceLimiter, Store, Trap};

use crate::bindings::awning::policy::log::{self, Level};

/// Every instance may use this much; an interpreter needs most of it. Its entries or samples add more.
pub(crate) const BASE_MEMORY: u64 = 64 << 20;
/// Every call may take this long, which leaves room for a busy machine. Its items add more.
const BASE_DEADLINE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);
const MAX_TABLE: usize = 1 << 20;
const LINES_PER_CALL: u32 = 10_000;
const LINES_PER_SECOND: u32 = 50;
const LINE_LENGTH: usize = 1000;

pub(crate) fn linker() -> Result<&'static Linker<Limits>, String> {
    fn start() -> wasmtime::Result<Linker<Limits>> {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_max_frames(None);
        // Reserving 4 GiB for each instance spares its bounds checks, but soon uses up a limited address space.
        if awning_numa::is_address_space_limited() {
            config.memory_reservation(0).memory_reservation_for_growth(16 << 20).memory_guard_size(64 << 10);
        }
        let engine = Engine::new(&config)?;
        let mut linker = Linker::new(&engine);
        log::add_to_linker::<_, HasSelf<_>>(&mut linker, |limits| limits)?;
        std::thread::Builder::new().name("policy-clock".into()).spawn(move || {
            loop {
                std::thread::sleep(TICK);
                engine.increment_epoch();
            }
        })?;
        Ok(linker)
    }
    static LINKER: OnceLock<Result<Linker<Limits>, String>> = OnceLock::new();
    LINKER.get_or_init(|| start().map_err(|error| format!("{error:#}"))).as_ref().map_err(String::clone)
}

/// A policy's text, made safe for one line of a log or a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(LINE_LENGTH).map(|char| if char.is_control() { ' ' } else { char }).collect()
}

pub(crate) struct Limits {
    name: String,
    memory: usize,
    memory_cap: usize,
    lines_in_call: u32,
    lines_in_second: u32,
    second: Instant,
    last_error: Option<String>,
}

impl ResourceLimiter for Limits {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        if self.memory > self.memory_cap {
            let message = format!("it passed its memory cap of {} MiB", self.memory_cap >> 20);
            return Err(wasmtime::Error::new(Fault { kind: FaultKind::Memory, message }));
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE)
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        4
    }
}

impl log::Host for Limits {
    fn write(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        self.lines_in_call += 1;
        if self.lines_in_call > LINES_PER_CALL {
            let message = format!("it wrote more than {LINES_PER_CALL} log lines in one call");
            return Err(wasmtime::Error::new(Fault { kind: FaultKind::Log, message }));
        }
        if self.second.elapsed() >= Duration::from_secs(1) {
            (self.second, self.lines_in_second) = (Instant::now(), 0);
        }
        self.lines_in_second += 1;
        let (policy, line) = (self.name.as_str(), printable(&message));
        match (level, self.lines_in_second) {
            (Level::Info, ..LINES_PER_SECOND) => tracing::info!(policy, "{line}"),
            (_, ..LINES_PER_SECOND) => tracing::warn!(policy, "{line}"),
            (_, LINES_PER_SECOND) => {
                tracing::warn!(policy, "dropping its log lines for the rest of this second")
            }
            _ => {}
        }
        if level == Level::Error {
            self.last_error = Some(line);
        }
        Ok(())
    }
}

pub(crate) struct Sandbox(Store<Limits>);

impl Sandbox {
    /// Starts an instance, and finds one interface's functions in it.
    pub(crate) fn new<Guest>(
        pre: &InstancePre<Limits>,
        name: &str,
        memory_cap: u64,
        load: impl FnOnce(&mut Store<Limits>, &Instance) -> wasmtime::Result<Guest>,
    ) -> Result<(Self, Guest), Fault> {
        let limits = Limits {
            name: name.to_owned(),
            memory: 0,
            memory_cap: memory_cap.min(4 << 30) as usize,
            lines_in_call: 0,
            lines_in_second: 0,
            second: Instant::now(),
            last_error: None,
        };
        let mut sandbox = Self(Store::new(pre.engine(), limits));
        sandbox.0.limiter(|limits| limits);
        let guest = sandbox.call("its start", Duration::ZERO, |store| {
            let instance = pre.instantiate(&mut *store)?;
            load(store, &instance)
        })?;
        Ok((sandbox, guest))
    }

    pub(crate) fn memory(&self) -> usize {
        self.0.data().memory
    }

    pub(crate) fn call<T>(
        &mut self,
        function: &str,
        extra_time: Duration,
        call: impl FnOnce(&mut Store<Limits>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let deadline = BASE_DEADLINE + extra_time;
        self.0.set_epoch_deadline(deadline.as_millis() as u64 / TICK.as_millis() as u64 + 1);
        let limits = self.0.data_mut();
        (limits.lines_in_call, limits.last_error) = (0, None);
        call(&mut self.0).map_err(|error| {
            let (kind, cause) = match (error.downcast_ref::<Fault>(), error.downcast_ref::<Trap>()) {
                (Some(fault), _) => (fault.kind, fault.message.clone()),
                (_, Some(Trap::Interrupt)) => {
                    (FaultKind::Deadline, format!("it passed its deadline of {deadline:.1?}"))
                }
                _ => {
                    let said = self.0.data_mut().last_error.take();
                    (FaultKind::Trap, said.unwrap_or_else(|| printable(&format!("{error:#}"))))
                }
            };
            Fault { kind, message: format!("in {function}: {cause}") }
        })
    }
}
