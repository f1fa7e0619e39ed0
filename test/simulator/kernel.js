// Stands in for what an operating system does for `exec`: spawn, signals and /proc. All of Belay's own code runs above
// it, except the shell script of the gate, which `#gate` acts out. It must be imported before Belay is.
import childProcess from 'node:child_process'
import { EventEmitter } from 'node:events'
import fs from 'node:fs'
import { syncBuiltinESMExports } from 'node:module'
import { Duplex, Readable } from 'node:stream'
import { currentProcess, disk } from './scheduler.js'

/** Above every real pid, and so never this process's. */
const FIRST_PID = 5_000_000
const failure = (code) => Object.assign(new Error(code), { code })

function identityOf(folder) {
  const stats = disk.statSync(folder, { throwIfNoEntry: false })
  return stats && `${stats.ino} ${stats.birthtimeMs}`
}

/** A process of a command. It lives on when the process that started it dies or freezes. */
class Task {
  isAlive = true
  ignoresTerm = false
  onExit = () => {}

  constructor(kernel, fields) {
    Object.assign(this, { ...fields, kernel, pid: kernel.nextPid++ })
    this.group ??= this.pid
    kernel.tasks.set(this.pid, this)
  }

  /** Whether the folder that it was started in still has that path. */
  get hasFolder() {
    return identityOf(this.cwd) === this.folder
  }

  /** Never resolves if it is killed meanwhile. */
  sleep(ms) {
    return new Promise((resolve) => this.kernel.scheduler.after(ms, undefined, () => this.isAlive && resolve()))
  }

  /** A daemon leaves the group, so that only the marks which it inherits lead to it. */
  fork({ isDaemon }) {
    const { owner, cwd, folder, limit, print } = this
    const group = isDaemon ? undefined : this.group
    return new Task(this.kernel, { owner, cwd, folder, limit, print, parent: this, group })
  }

  exit(code, signal) {
    if (!this.isAlive) return
    this.isAlive = false
    this.kernel.tasks.delete(this.pid)
    this.onExit(code, signal)
    if (!this.kernel.some(({ print }) => print === this.print)) this.print(null)
  }
}

export class Kernel {
  nextPid = FIRST_PID
  /** Those that are alive, on any host, by pid. */
  tasks = new Map()
  /** By name: what a command does, given its task. */
  commands = new Map()

  constructor(scheduler) {
    this.scheduler = scheduler
  }

  some(test) {
    return [...this.tasks.values()].some(test)
  }

  seenBy({ identity }) {
    return [...this.tasks.values()].filter(({ owner }) => owner.identity.host === identity.host)
  }

  spawn(owner, [, , , command], { cwd }) {
    const child = new EventEmitter()
    if (owner.isDead) return child
    const tell = (news) => this.scheduler.after(0, owner, news)
    const [stdout, stderr] = [0, 1].map(() => new Readable({ read() {} }))
    const print = (text) => tell(() => (text === null ? [stdout, stderr] : [stdout]).map((pipe) => pipe.push(text)))
    const task = new Task(this, { owner, cwd, folder: identityOf(cwd), print, isAtGate: true })
    const gate = this.#gate(task, this.commands.get(command))
    task.onExit = (code, signal) =>
      tell(() => {
        gate.push(null)
        child.emit('exit', code, signal)
      })
    tell(() => child.emit('spawn'))
    tell(() => gate.push('0\n'))
    return Object.assign(child, { pid: task.pid, stdin: null, stdout, stdio: [null, stdout, null, gate, stderr] })
  }

  /** The command runs once it has been sent its marks. */
  #gate(task, command) {
    const write = (marks, _, done) => {
      done()
      if (task.owner.isDead || !task.isAlive) return
      Object.assign(task, { isAtGate: false, limit: `${marks}`.trim().split(' ')[1] })
      command(task)
    }
    return new Duplex({ read() {}, write })
  }

  /** The pipe of a gate closes with the process that held it. */
  bury(owner) {
    for (const task of this.tasks.values()) if (task.owner === owner && task.isAtGate) task.exit(125)
  }

  /** Signals take a moment, so whoever sends one must wait to see its effect. */
  kill(sender, target, signal) {
    const tasks = this.seenBy(sender).filter(({ pid, group }) => (target < 0 ? group === -target : pid === target))
    if (tasks.length === 0) throw failure('ESRCH')
    if (signal === 0 || sender.isDead) return
    for (const task of tasks.filter(({ ignoresTerm }) => signal === 'SIGKILL' || !ignoresTerm)) {
      if (task.owner !== sender && !task.isAtGate) sender.world.count('orphan killed')
      this.scheduler.after(this.scheduler.random.between(0, 12), undefined, () => task.exit(null, signal))
    }
  }

  readProc(reader, path) {
    const [, , pid, file] = path.split('/')
    const task = this.seenBy(reader).find((task) => task.pid === Number(pid))
    if (!task) throw failure('ENOENT')
    if (file !== 'stat') return file === 'limits' ? `Max file locks ${task.limit} unlimited` : ''
    return `${pid} (sh) S ${task.parent?.isAlive ? task.parent.pid : 1} ${task.group} ${'1 '.repeat(16)}${pid}`
  }
}

/** Has a call go to the kernel of the simulated process that makes it. No real process is started or signalled. */
const toKernel =
  (call) =>
  (...args) =>
    call(currentProcess().world.kernel, currentProcess(), ...args)

function divert(name, isSimulated, call) {
  const real = fs[name]
  fs[name] = (path, options) => (isSimulated.test(path) ? toKernel(call)(path) : real(path, options))
}

Object.defineProperty(process, 'platform', { value: 'linux' })
process.kill = toKernel((kernel, sender, target, signal) => kernel.kill(sender, target, signal))
childProcess.spawn = toKernel((kernel, owner, _, args, options) => kernel.spawn(owner, args, options))
divert('readdirSync', /^\/proc$/, (kernel, reader) => kernel.seenBy(reader).map(({ pid }) => `${pid}`))
divert('readFileSync', /^\/proc\//, (kernel, reader, path) =>
  path.endsWith('/boot_id') ? 'boot' : kernel.readProc(reader, path),
)
divert('readlinkSync', /^\/proc\//, () => 'pids')
// With nowhere to make FIFOs, Belay reads the pipes that `spawn` gives.
fs.mkdtempSync = () => {
  throw failure('EROFS')
}
syncBuiltinESMExports()
