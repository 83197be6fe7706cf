; The native side of a call: checking its arrays, and going through its steps.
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

declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @memcmp(ptr, ptr, i64)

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
