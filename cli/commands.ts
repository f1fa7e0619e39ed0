import type { Command } from 'commander'

/** A command's file exports a function that gives it its arguments, options and action. */
type Entry = [summary: string, load: () => Promise<{ default: (command: Command) => unknown }>]

/** Every command, grouped as in `--help`. Only the one that is run is loaded. */
export const commands: Record<string, Record<string, Entry>> = {
  'Run sessions': {
    snapshot: ['Capture a folder, or list the kept snapshots', () => import('./commands/snapshot.js')],
    crashtest: ['Kill a loop at every append, and report what differs', () => import('./commands/crashtest.js')],
  },
  'Look at them': {},
  'Go back, and bring work home': {},
  'Work with a fleet': {},
  'Keep the store': {},
}
