import type { Command } from 'commander'

/** A command's file exports a function that gives it its arguments, options and action. */
type Entry = [summary: string, load: () => Promise<{ default: (command: Command) => unknown }>]

/** Every command, grouped as in `--help`. Only the one that is run is loaded. */
export const commands: Record<string, Record<string, Entry>> = {
  'Run sessions': {
    run: ['Run a command in a session', () => import('./commands/run.js')],
    agent: ['Record Claude Code, Codex or opencode', () => import('./commands/agent.js')],
    resume: ['Carry on a session that crashed, stopped or is paused', () => import('./commands/resume.js')],
    snapshot: ['Capture a folder, or list the kept snapshots', () => import('./commands/snapshot.js')],
    crashtest: ['Kill a loop at every append, and report what differs', () => import('./commands/crashtest.js')],
  },
  'Look at them': {
    ls: ['List sessions, newest first', () => import('./commands/ls.js')],
    log: ['Show or follow the events of a session', () => import('./commands/log.js')],
    replay: ['Show the state and steps of a session at any event', () => import('./commands/replay.js')],
    diff: ['Show what changed between two moments', () => import('./commands/diff.js')],
    cat: ['Print one file at one moment', () => import('./commands/cat.js')],
    blame: ['Show the step that last wrote each line of a file', () => import('./commands/blame.js')],
    bisect: ['Find the step after which a command fails', () => import('./commands/bisect.js')],
    serve: ['Serve the inspector and the HTTP API', () => import('./commands/serve.js')],
  },
  'Go back, and bring work home': {
    checkout: ['Write the files of a moment into a new folder', () => import('./commands/checkout.js')],
    rewind: ['Take files and memory back together', () => import('./commands/rewind.js')],
    fork: ['Start a new session from a moment of another', () => import('./commands/fork.js')],
    apply: ['Bring the changes of a session into your own folder', () => import('./commands/apply.js')],
    undo: ['Take back one turn or step, and keep the rest', () => import('./commands/undo.js')],
    branch: ['Make a git branch of the work of a session', () => import('./commands/branch.js')],
  },
  'Work with a fleet': {
    worker: ['Run the sessions of a loop until told to stop', () => import('./commands/worker.js')],
    spawn: ['Ask a worker to start a session', () => import('./commands/spawn.js')],
    send: ['Give a session an input, and print its output', () => import('./commands/send.js')],
    answer: ['Answer an open question', () => import('./commands/answer.js')],
    tell: ['Answer a question before it is asked', () => import('./commands/tell.js')],
    interrupt: ['End a turn', () => import('./commands/interrupt.js')],
  },
  'Keep the store': {
    export: ['Write a session into one archive', () => import('./commands/export.js')],
    import: ['Add an exported session', () => import('./commands/import.js')],
    rm: ['Remove sessions or snapshots', () => import('./commands/rm.js')],
    gc: ['Free what nothing needs', () => import('./commands/gc.js')],
    verify: ['Read everything back, and name what is damaged', () => import('./commands/verify.js')],
    du: ['Show what takes up the space', () => import('./commands/du.js')],
  },
}
