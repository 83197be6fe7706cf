; The native side of a call: checking its arrays, and sharing kernels among threads.
; runtime.py fills in the $$names, and lays out the tables that the types describe.

; The start of a NumPy array, which NumPy's C API keeps fixed.
%Array = type { [$OBJECT_BYTES x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }
;               header                data rank shape strides base dtype flags

%Wanted = type { ptr, ptr, i64, ptr, i64, i64 }
;                class dtype rank shape bytes flags
%Step = type { ptr, ptr, i64, i64, i64, ptr, i64 }
;              kernel places tasks threads chunks-each, and at a loop's end: its start, its length
%Call = type { ptr, ptr, i64, i64 }
;              kernel places first-task end-of-tasks
%Batch = type { i64, [7 x i64], { i64, ptr, ptr, ptr, i64, ptr, i64 }, [0 x { ptr, i64 }] }
;               next-sample       end first-step end-of-steps scratch its-share constants arrays,
;               and for each array its data and the bytes of a sample
%Plan = type { i64, i64, ptr, ptr, ptr, ptr }
;              inputs outputs wanted constants first-step end-of-steps

; A seat is one thread's share of a kernel, in a cache line of its own. Any thread
; may take a chunk of any share, so nobody ever waits for a thread to turn up.
%Seat = type { i64, i64, ptr, [104 x i8] }
;              chunks-left asleep lock
%Pool = type { i64, i64, ptr, ptr, i64, i64, [80 x i8], i64, [120 x i8], [$MOST_THREADS x %Seat] }
;              busy started step slots threads time done             seats

@pool = global %Pool zeroinitializer, align 128

declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @sched_yield()

; The Python function call(inputs, outputs, scratch), bound to a plan. It runs the
; plan and returns True, or returns False if any array is not exactly as planned.
define ptr @call(ptr %self, ptr %args, i64 %count) nounwind {
entry:
  %plan.at = getelementptr %Array, ptr %self, i64 0, i32 1
  %plan.data = load ptr, ptr %plan.at
  %plan = load %Plan, ptr %plan.data
  %inputs = extractvalue %Plan %plan, 0
  %outputs = extractvalue %Plan %plan, 1
  %wanted = extractvalue %Plan %plan, 2
  %constants = extractvalue %Plan %plan, 3
  %given = load { ptr, ptr, ptr }, ptr %args
  %in.tuple = extractvalue { ptr, ptr, ptr } %given, 0
  %out.tuple = extractvalue { ptr, ptr, ptr } %given, 1
  %scratch = extractvalue { ptr, ptr, ptr } %given, 2
  %arrays = add i64 %inputs, %outputs
  %slot.count = add i64 %arrays, 2
  %slots = alloca ptr, i64 %slot.count
  %in.count = call i64 @PyTuple_Size(ptr %in.tuple)
  %out.count = call i64 @PyTuple_Size(ptr %out.tuple)
  %in.right = icmp eq i64 %in.count, %inputs
  %out.right = icmp eq i64 %out.count, %outputs
  %counts.right = and i1 %in.right, %out.right
  br i1 %counts.right, label %next, label %refuse
next:
  %k = phi i64 [0, %entry], [%k.next, %check]
  %is.scratch = icmp eq i64 %k, %arrays
  br i1 %is.scratch, label %last, label %check
check:
  %is.output = icmp sge i64 %k, %inputs
  %k.out = sub i64 %k, %inputs
  %tuple = select i1 %is.output, ptr %out.tuple, ptr %in.tuple
  %item = select i1 %is.output, i64 %k.out, i64 %k
  %array = call ptr @PyTuple_GetItem(ptr %tuple, i64 %item)
  %rivals = select i1 %is.output, i64 %k, i64 0
  %accepted = call i1 @accept(ptr %array, ptr %wanted, ptr %slots, i64 %k, i64 %rivals)
  %k.next = add i64 %k, 1
  br i1 %accepted, label %next, label %refuse
last:
  %roomy = call i1 @accept(ptr %scratch, ptr %wanted, ptr %slots, i64 %arrays, i64 0)
  br i1 %roomy, label %run, label %refuse
run:
  %k.constants = add i64 %arrays, 1
  %constants.at = getelementptr ptr, ptr %slots, i64 %k.constants
  store ptr %constants, ptr %constants.at
  %scratch.at = getelementptr ptr, ptr %slots, i64 %arrays
  %loose = load i64, ptr %scratch.at
  %beyond = add i64 %loose, 63
  %aligned = and i64 %beyond, -64
  store i64 %aligned, ptr %scratch.at
  %first = extractvalue %Plan %plan, 4
  %end = extractvalue %Plan %plan, 5
  %thread = call ptr @PyEval_SaveThread()
  call void @run_steps(ptr %first, ptr %end, ptr %slots)
  call void @PyEval_RestoreThread(ptr %thread)
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
refuse:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}

define internal void @run_steps(ptr %first, ptr %end, ptr %slots) nounwind {
entry:
  br label %steps
steps:
  %step = phi ptr [%first, %entry], [%step.next, %one]
  %time = phi i64 [0, %entry], [%time.next, %one]
  %finished = icmp eq ptr %step, %end
  br i1 %finished, label %done, label %one
one:
  call void @run_step(ptr %step, ptr %slots, i64 %time)
  %fields = load %Step, ptr %step
  %start = extractvalue %Step %fields, 5
  %length = extractvalue %Step %fields, 6
  %closes = icmp ne ptr %start, null
  %later = add i64 %time, 1
  %again = icmp slt i64 %later, %length
  %following = getelementptr %Step, ptr %step, i64 1
  %step.next = select i1 %again, ptr %start, ptr %following
  %time.after = select i1 %closes, i64 0, i64 %time
  %time.next = select i1 %again, i64 %later, i64 %time.after
  br label %steps
done:
  ret void
}

; A kernel whose tasks are bands. The table has where each band's calls start.
define void @bands(ptr %slots, ptr %table, i64 %time, i64 %begin, i64 %end) nounwind {
entry:
  %first.at = getelementptr ptr, ptr %table, i64 %begin
  %first = load ptr, ptr %first.at
  %last.at = getelementptr ptr, ptr %table, i64 %end
  %last = load ptr, ptr %last.at
  br label %next
next:
  %at = phi ptr [%first, %entry], [%at.next, %one]
  %finished = icmp eq ptr %at, %last
  br i1 %finished, label %done, label %one
one:
  %call = load %Call, ptr %at
  %kernel = extractvalue %Call %call, 0
  %places = extractvalue %Call %call, 1
  %start = extractvalue %Call %call, 2
  %stop = extractvalue %Call %call, 3
  call void %kernel(ptr %slots, ptr %places, i64 %time, i64 %start, i64 %stop)
  %at.next = getelementptr %Call, ptr %at, i64 1
  br label %next
done:
  ret void
}

; A kernel that moves so many bytes within one slot, from its second operand to its first.
define void @slide(ptr %slots, ptr %places, i64 %time, i64 %zero, i64 %bytes) nounwind {
  %words = load [4 x i64], ptr %places
  %slot = extractvalue [4 x i64] %words, 0
  %to.offset = extractvalue [4 x i64] %words, 1
  %from.offset = extractvalue [4 x i64] %words, 3
  %base.at = getelementptr ptr, ptr %slots, i64 %slot
  %base = load ptr, ptr %base.at
  %to = getelementptr i8, ptr %base, i64 %to.offset
  %from = getelementptr i8, ptr %base, i64 %from.offset
  call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  ret void
}

; A kernel whose task takes samples of a batch until none is left, with its own scratch.
define void @samples(ptr %unused, ptr %batch, i64 %time, i64 %task, i64 %stop) nounwind {
entry:
  %fields.at = getelementptr %Batch, ptr %batch, i64 0, i32 2
  %fields = load { i64, ptr, ptr, ptr, i64, ptr, i64 }, ptr %fields.at
  %count = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 0
  %first = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 1
  %end = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 2
  %scratch = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 3
  %share = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 4
  %constants = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 5
  %arrays = extractvalue { i64, ptr, ptr, ptr, i64, ptr, i64 } %fields, 6
  %slot.count = add i64 %arrays, 2
  %slots = alloca ptr, i64 %slot.count
  %own.offset = mul i64 %task, %share
  %own = getelementptr i8, ptr %scratch, i64 %own.offset
  %own.at = getelementptr ptr, ptr %slots, i64 %arrays
  store ptr %own, ptr %own.at
  %constants.at = getelementptr ptr, ptr %own.at, i64 1
  store ptr %constants, ptr %constants.at
  br label %take
take:
  %sample = atomicrmw add ptr %batch, i64 1 monotonic
  %any = icmp slt i64 %sample, %count
  br i1 %any, label %next, label %done
next:
  %k = phi i64 [0, %take], [%k.next, %place]
  %placed = icmp eq i64 %k, %arrays
  br i1 %placed, label %run, label %place
place:
  %array.at = getelementptr %Batch, ptr %batch, i64 0, i32 3, i64 %k
  %array = load { ptr, i64 }, ptr %array.at
  %data = extractvalue { ptr, i64 } %array, 0
  %bytes = extractvalue { ptr, i64 } %array, 1
  %offset = mul i64 %sample, %bytes
  %start = getelementptr i8, ptr %data, i64 %offset
  %slot = getelementptr ptr, ptr %slots, i64 %k
  store ptr %start, ptr %slot
  %k.next = add i64 %k, 1
  br label %next
run:
  call void @run_steps(ptr %first, ptr %end, ptr %slots)
  br label %take
done:
  ret void
}

; Put an array's data in slot k, if it is as wanted and clear of the first few slots.
define internal i1 @accept(ptr %object, ptr %table, ptr %slots, i64 %k, i64 %rivals) nounwind {
entry:
  %wanted.at = getelementptr %Wanted, ptr %table, i64 %k
  %wanted = load %Wanted, ptr %wanted.at
  %class.at = getelementptr [$OBJECT_BYTES x i8], ptr %object, i64 1, i64 -8
  %class = load ptr, ptr %class.at
  %class.wanted = extractvalue %Wanted %wanted, 0
  %is.array = icmp eq ptr %class, %class.wanted
  br i1 %is.array, label %kind, label %no
kind:
  %dtype.at = getelementptr %Array, ptr %object, i64 0, i32 6
  %dtype = load ptr, ptr %dtype.at
  %dtype.wanted = extractvalue %Wanted %wanted, 1
  %dtype.right = icmp eq ptr %dtype, %dtype.wanted
  %rank.at = getelementptr %Array, ptr %object, i64 0, i32 2
  %rank.32 = load i32, ptr %rank.at
  %rank = zext i32 %rank.32 to i64
  %rank.wanted = extractvalue %Wanted %wanted, 2
  %rank.right = icmp eq i64 %rank, %rank.wanted
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 7
  %flags.32 = load i32, ptr %flags.at
  %flags = zext i32 %flags.32 to i64
  %flags.wanted = extractvalue %Wanted %wanted, 5
  %flags.met = and i64 %flags, %flags.wanted
  %flags.right = icmp eq i64 %flags.met, %flags.wanted
  %type.right = and i1 %dtype.right, %rank.right
  %kind.right = and i1 %type.right, %flags.right
  br i1 %kind.right, label %size, label %no
size:
  %shape.at = getelementptr %Array, ptr %object, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  %shape.wanted = extractvalue %Wanted %wanted, 3
  %shape.bytes = mul i64 %rank, 8
  %difference = call i32 @memcmp(ptr %shape, ptr %shape.wanted, i64 %shape.bytes)
  %shape.right = icmp eq i32 %difference, 0
  %data.at = getelementptr %Array, ptr %object, i64 0, i32 1
  %data = load ptr, ptr %data.at
  %slot = getelementptr ptr, ptr %slots, i64 %k
  store ptr %data, ptr %slot
  %bytes = extractvalue %Wanted %wanted, 4
  %data.end = getelementptr i8, ptr %data, i64 %bytes
  br i1 %shape.right, label %next, label %no
next:
  %j = phi i64 [0, %size], [%j.next, %rival]
  %clear = icmp eq i64 %j, %rivals
  br i1 %clear, label %yes, label %rival
rival:
  %other.at = getelementptr ptr, ptr %slots, i64 %j
  %other = load ptr, ptr %other.at
  %other.bytes.at = getelementptr %Wanted, ptr %table, i64 %j, i32 4
  %other.bytes = load i64, ptr %other.bytes.at
  %other.end = getelementptr i8, ptr %other, i64 %other.bytes
  %before = icmp ule ptr %data.end, %other
  %after = icmp uge ptr %data, %other.end
  %apart = or i1 %before, %after
  %j.next = add i64 %j, 1
  br i1 %apart, label %next, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Run one kernel: alone if it is small or another caller has the pool, else shared.
define void @run_step(ptr %step.at, ptr %slots, i64 %time) nounwind {
entry:
  %step = load %Step, ptr %step.at
  %threads = extractvalue %Step %step, 3
  %each = extractvalue %Step %step, 4
  %large = icmp sgt i64 %threads, 1
  br i1 %large, label %ask, label %alone
ask:
  %busy = atomicrmw xchg ptr @pool, i64 1 acquire
  %free = icmp eq i64 %busy, 0
  br i1 %free, label %publish, label %alone
alone:
  %kernel = extractvalue %Step %step, 0
  %places = extractvalue %Step %step, 1
  %tasks = extractvalue %Step %step, 2
  call void %kernel(ptr %slots, ptr %places, i64 %time, i64 0, i64 %tasks)
  ret void
publish:
  %done.at = getelementptr %Pool, ptr @pool, i64 0, i32 7
  store ptr %step.at, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 2)
  store ptr %slots, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 3)
  store i64 %time, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 5)
  store atomic i64 %threads, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 4) monotonic, align 8
  store atomic i64 0, ptr %done.at monotonic, align 8
  br label %offer
offer:
  %seat = phi i64 [0, %publish], [%seat.next, %offer]
  call void @offer(i64 %seat, i64 %each)
  %seat.next = add i64 %seat, 1
  %more = icmp slt i64 %seat.next, %threads
  br i1 %more, label %offer, label %work
work:
  call void @drain(i64 0)
  %chunks = mul i64 %threads, %each
  br label %wait
wait:
  %before = sub i64 %chunks, 1
  %all = call i1 @passes(ptr %done.at, i64 %before)
  br i1 %all, label %leave, label %wait
leave:
  store atomic i64 0, ptr @pool release, align 8
  ret void
}

; Watch a counter for a moment. If it does not pass the mark, let another thread run.
define internal i1 @passes(ptr %counter, i64 %mark) nounwind {
entry:
  br label %look
look:
  %spins = phi i64 [0, %entry], [%spins.next, %spin]
  %count = load atomic i64, ptr %counter acquire, align 8
  %passed = icmp sgt i64 %count, %mark
  br i1 %passed, label %yes, label %spin
spin:
  %spins.next = add i64 %spins, 1
  %patient = icmp slt i64 %spins.next, $SPINS
  br i1 %patient, label %look, label %no
yes:
  ret i1 true
no:
  call i32 @sched_yield()
  ret i1 false
}

; Fill a seat with chunks, and start or wake its thread. Seat 0 is the caller's.
define internal void @offer(i64 %number, i64 %chunks) nounwind {
entry:
  %seat = getelementptr %Pool, ptr @pool, i64 0, i32 9, i64 %number
  %asleep.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %lock.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %started.at = getelementptr %Pool, ptr @pool, i64 0, i32 1
  store atomic i64 %chunks, ptr %seat seq_cst, align 8
  %started = load i64, ptr %started.at
  %new = icmp sgt i64 %number, %started
  br i1 %new, label %start, label %nudge
start:
  store i64 %number, ptr %started.at
  %new.lock = call ptr @PyThread_allocate_lock()
  store ptr %new.lock, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %new.lock, i32 1)
  %argument = inttoptr i64 %number to ptr
  call i64 @PyThread_start_new_thread(ptr @serve, ptr %argument)
  ret void
nudge:
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %was.asleep = icmp ne i64 %asleep, 0
  br i1 %was.asleep, label %wake, label %done
wake:
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  ret void
done:
  ret void
}

; Run chunks until there are none: those of one's own seat first, then the others'.
define internal void @drain(i64 %own) nounwind {
entry:
  %threads.at = getelementptr %Pool, ptr @pool, i64 0, i32 4
  %seats = load atomic i64, ptr %threads.at monotonic, align 8
  br label %visit
visit:
  %k = phi i64 [0, %entry], [%k.next, %move]
  %ahead = add i64 %own, %k
  %number = urem i64 %ahead, %seats
  %seat = getelementptr %Pool, ptr @pool, i64 0, i32 9, i64 %number
  br label %look
look:
  %left = load atomic i64, ptr %seat monotonic, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %move
claim:
  %fewer = sub i64 %left, 1
  %swap = cmpxchg ptr %seat, i64 %left, i64 %fewer acquire monotonic
  %claimed = extractvalue { i64, i1 } %swap, 1
  br i1 %claimed, label %measure, label %look
measure:
  ; The kernel cannot change now, since it is not done until this chunk is.
  %step.at = load ptr, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 2)
  %slots = load ptr, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 3)
  %step = load %Step, ptr %step.at
  %tasks = extractvalue %Step %step, 2
  %threads = extractvalue %Step %step, 3
  %each = extractvalue %Step %step, 4
  %chunks = mul i64 %threads, %each
  %share = mul i64 %number, %each
  %share.end = add i64 %share, %each
  %chunk = sub i64 %share.end, %left
  %low = mul i64 %chunk, %tasks
  %high = add i64 %low, %tasks
  %begin = udiv i64 %low, %chunks
  %end = udiv i64 %high, %chunks
  %some = icmp slt i64 %begin, %end
  br i1 %some, label %run, label %report
run:
  %kernel = extractvalue %Step %step, 0
  %places = extractvalue %Step %step, 1
  %time = load i64, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 5)
  call void %kernel(ptr %slots, ptr %places, i64 %time, i64 %begin, i64 %end)
  br label %report
report:
  atomicrmw add ptr getelementptr (%Pool, ptr @pool, i64 0, i32 7), i64 1 release
  br label %look
move:
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k.next, %seats
  br i1 %more, label %visit, label %done
done:
  ret void
}

; A pool thread: it polls its seat for a moment, yielding its core, and then sleeps.
define internal void @serve(ptr %argument) nounwind {
entry:
  %number = ptrtoint ptr %argument to i64
  %seat = getelementptr %Pool, ptr @pool, i64 0, i32 9, i64 %number
  %asleep.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %lock.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %lock = load ptr, ptr %lock.at
  br label %poll
poll:
  %polls = phi i64 [0, %entry], [0, %work], [%polls.next, %idle], [0, %cancel], [0, %sleep]
  %any = call i1 @passes(ptr %seat, i64 0)
  br i1 %any, label %work, label %idle
work:
  call void @drain(i64 %number)
  br label %poll
idle:
  %polls.next = add i64 %polls, 1
  %patient = icmp slt i64 %polls.next, $POLLS
  br i1 %patient, label %poll, label %announce
announce:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %late = load atomic i64, ptr %seat seq_cst, align 8
  %missed = icmp sgt i64 %late, 0
  br i1 %missed, label %cancel, label %sleep
cancel:
  ; If the caller has already seen the flag, its release of the lock must be taken.
  %flag = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %unseen = icmp ne i64 %flag, 0
  br i1 %unseen, label %poll, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %poll
}

; A child process has none of the pool's threads, and starts afresh.
define void @forget_pool() nounwind {
  %end = getelementptr %Pool, ptr null, i64 1
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @pool, i8 0, i64 %bytes, i1 false)
  ret void
}
